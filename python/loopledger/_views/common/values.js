// Unpacks the pages of a `ValuePages`, each when one of its values is first wanted, and formats values.

class Values {
  #pages = new Map();

  /** Without `texts`, the pages are in the document. They follow the script, which so need not wait for them. */
  constructor(pageStarts, texts) {
    this.pageStarts = pageStarts;
    this.texts = texts ?? new Promise((resolve) => addEventListener("DOMContentLoaded", resolve))
      .then(() => Array.from(document.getElementsByClassName("values"), (page) => page.textContent));
  }

  async get(number) {
    const page = this.pageStarts.findLastIndex((start) => start <= number);
    if (!this.#pages.has(page)) this.#pages.set(page, this.#unpack(page));
    const lines = await this.#pages.get(page);
    return JSON.parse(lines[number - this.pageStarts[page]], keepDigits);
  }

  async #unpack(page) {
    const bytes = Uint8Array.from(atob((await this.texts)[page]), (letter) => letter.charCodeAt(0));
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
    return (await new Response(stream).text()).split("\n");
  }
}

/** A JavaScript number would round a big integer, and show 2.0 as 2. */
function keepDigits(_key, value, context) {
  const differs = typeof value === "number" && context?.source && context.source !== String(value);
  return differs ? JSON.rawJSON(context.source) : value;
}

const isMapping = (value) =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !JSON.isRawJSON?.(value);

const formatValue = (value) => (typeof value === "string" ? `"${value}"` : formatJson(value, ""));

/** Lists and mappings open over several lines only where they don't fit on one. */
function formatJson(value, indent) {
  const isList = Array.isArray(value);
  if (!isList && !isMapping(value)) return JSON.stringify(value);
  const inner = `${indent}  `;
  const parts = Object.entries(value).map(
    ([key, item]) => (isList ? "" : `${JSON.stringify(key)}: `) + formatJson(item, inner));
  const [open, close] = isList ? "[]" : "{}";
  const width = parts.reduce((sum, part) => sum + part.length + 2, indent.length);
  if (width <= 52 || !parts.length) return open + parts.join(", ") + close;
  return `${open}\n${inner}${parts.join(`,\n${inner}`)}\n${indent}${close}`;
}
