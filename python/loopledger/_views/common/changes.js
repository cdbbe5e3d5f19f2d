// What differs between two rounds' outputs.

const MAX_DIFF_CELLS = 4_000_000;
const CONTEXT_CHARACTERS = 80;

/** Yields {path, before, after}; a side is undefined where a field or item was added or removed. */
function* changesBetween(before, after, path = "") {
  if (isMapping(before) && isMapping(after)) {
    const own = (mapping, key) => (Object.hasOwn(mapping, key) ? mapping[key] : undefined);
    for (const key of new Set([...Object.keys(after), ...Object.keys(before)])) {
      yield* changesBetween(own(before, key), own(after, key), path ? `${path}.${key}` : key);
    }
  } else if (Array.isArray(before) && Array.isArray(after)) {
    for (let index = 0; index < Math.max(before.length, after.length); index++) {
      yield* changesBetween(before[index], after[index], `${path}[${index}]`);
    }
  } else if (JSON.stringify(before) !== JSON.stringify(after)) {
    yield { path, before, after };
  }
}

/** Two texts as [tag, text] pieces, word by word; the tag is "del", "ins", or "" for what they share. */
function wordChanges(before, after) {
  const [old, now] = [before, after].map((text) => text.match(/[\p{L}\p{N}\p{M}]+|\s+|./gsu) ?? []);
  let head = 0;
  while (head < old.length && old[head] === now[head]) head++;
  let tail = 0;
  while (tail < Math.min(old.length, now.length) - head && old.at(-1 - tail) === now.at(-1 - tail)) tail++;

  const pieces = [];
  const add = (tag, text) => {
    if (pieces.at(-1)?.[0] === tag) pieces.at(-1)[1] += text;
    else if (text) pieces.push([tag, text]);
  };
  add("", old.slice(0, head).join(""));
  alignWords(old.slice(head, old.length - tail), now.slice(head, now.length - tail), add);
  add("", old.slice(old.length - tail).join(""));
  return pieces.map(([tag, text]) => [tag, tag ? text : withoutMiddle(text)]);
}

/** Longest common subsequence. Texts too long for its table count as wholly replaced. */
function alignWords(old, now, add) {
  let [i, j, removed, added] = [0, 0, "", ""];
  if (old.length * now.length <= MAX_DIFF_CELLS) {
    const width = now.length + 1;
    const shared = new Uint16Array((old.length + 1) * width);
    for (let a = old.length - 1; a >= 0; a--) {
      for (let b = now.length - 1; b >= 0; b--) {
        const cell = a * width + b;
        shared[cell] =
          old[a] === now[b] ? shared[cell + width + 1] + 1 : Math.max(shared[cell + width], shared[cell + 1]);
      }
    }
    while (i < old.length && j < now.length) {
      if (old[i] !== now[j]) {
        if (shared[(i + 1) * width + j] >= shared[i * width + j + 1]) removed += old[i++];
        else added += now[j++];
      } else if (removed && added && old[i] === " " && old[i + 1] !== now[j + 1]) {
        // A lone space between two changed words would cut a rewritten phrase into confetti.
        removed += old[i++];
        added += now[j++];
      } else {
        add("del", removed);
        add("ins", added);
        add("", old[i]);
        [i, j, removed, added] = [i + 1, j + 1, "", ""];
      }
    }
  }
  add("del", removed + old.slice(i).join(""));
  add("ins", added + now.slice(j).join(""));
}

function withoutMiddle(text) {
  if (text.length <= 3 * CONTEXT_CHARACTERS) return text;
  return `${text.slice(0, CONTEXT_CHARACTERS)} … ${text.slice(-CONTEXT_CHARACTERS)}`;
}
