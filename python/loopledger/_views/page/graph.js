// A workflow's graph, from left to right, with the path that a run took.
//
// Nodes stand in the even columns. An edge has a *stop* in each column that it crosses, which keeps room for it,
// and its middle stop holds its label. An edge that closes a loop is laid out as if it were reversed.

const GRAPH = { nodeHeight: 44, gap: 14, columnGap: 24, margin: 14, mostNodes: 200, mostStops: 5000 };
const MOST_LABEL_CHARACTERS = 26;
const LEAST_GRAPH_SCALE = 0.8;
const ruler = document.createElement("canvas").getContext("2d");

const cutShort = (text) => (text.length > MOST_LABEL_CHARACTERS ? `${text.slice(0, MOST_LABEL_CHARACTERS - 1)}…` : text);

/** Breaks a condition between its words. The edge's tooltip has the whole of it. */
function wrapped(text) {
  const lines = text.match(new RegExp(`\\S(.{0,${MOST_LABEL_CHARACTERS - 1}}(?=\\s|$)|\\S*)`, "g")) ?? [];
  return (lines.length > 3 ? [...lines.slice(0, 2), lines.slice(2).join(" ")] : lines).map(cutShort);
}

function textWidth(text, font) {
  ruler.font = `${font} system-ui, sans-serif`;
  return ruler.measureText(text).width;
}

/** Gives each node its column, and marks the edges that lead back. */
function rankNodes(nodes, edges) {
  const [seen, open, order] = [new Set(), new Set(), []];
  function visit(node) {
    if (seen.has(node)) return;
    seen.add(node);
    open.add(node);
    for (const edge of node.out) {
      edge.isBack = open.has(edge.target);
      visit(edge.target);
    }
    open.delete(node);
    order.unshift(node);
  }
  const targets = new Set(edges.map((edge) => edge.target));
  [...nodes.filter((node) => !targets.has(node)), ...nodes].forEach(visit);
  for (const node of order) {
    for (const { target, isBack } of node.out) if (!isBack) target.column = Math.max(target.column, node.column + 2);
  }
}

/** Returns the columns, and gives each edge its `way`: its nodes and stops, from left to right. */
function fillColumns(nodes, edges) {
  const columns = [];
  const place = (item) => ((columns[item.column] ??= []).push(Object.assign(item, { left: [], right: [] })), item);
  nodes.forEach(place);
  for (const edge of edges.toSorted((a, b) => a.isBack - b.isBack)) {
    const [first, last] = edge.isBack ? [edge.target, edge.source] : [edge.source, edge.target];
    const stops = Array.from({ length: last.column - first.column - 1 }, (_, at) =>
      place({ column: first.column + at + 1, width: 0, height: 0 }));
    const width = Math.max(0, ...edge.lines.map((line) => textWidth(line, "11px")));
    edge.label = Object.assign(stops[2 * Math.floor(stops.length / 4)], { width, above: edge.lines.length * 14 });
    edge.way = [first, ...stops, last];
    edge.way.slice(1).forEach((item, at) => (item.left.push(edge.way[at]), edge.way[at].right.push(item)));
  }
  return columns;
}

/** Orders each column and moves its items, so that each is as level with its neighbours as there is room for. */
function levelColumn(column, neighboursOf) {
  const mean = (numbers) => numbers.reduce((sum, each) => sum + each) / numbers.length;
  for (const item of column) item.wanted = neighboursOf(item).length ? mean(neighboursOf(item).map(({ y }) => y)) : (item.y ?? 0);
  column.sort((a, b) => a.wanted - b.wanted);
  // Items that would overlap form a block, which is placed where its items want it on average.
  const blocks = [];
  let offset = 0;
  for (const item of column) {
    item.offset = offset + (item.above ?? 0) + item.height / 2;
    offset = item.offset + item.height / 2 + GRAPH.gap;
    blocks.push([item]);
    const shift = (block) => mean(block.map((each) => each.wanted - each.offset));
    while (blocks.length > 1 && shift(blocks.at(-2)) > shift(blocks.at(-1))) blocks.at(-2).push(...blocks.pop());
    const last = shift(blocks.at(-1));
    for (const each of blocks.at(-1)) each.y = each.offset + last;
  }
}

function placeColumns(columns) {
  for (let sweep = 0; sweep < 3; sweep++) {
    if (sweep) columns.toReversed().forEach((column) => levelColumn(column, (item) => item.right));
    columns.forEach((column) => levelColumn(column, (item) => item.left));
  }
  let x = 0;
  for (const column of columns) {
    const width = Math.max(...column.map((item) => item.width));
    for (const item of column) Object.assign(item, { x: x + width / 2, room: width });
    x += width + GRAPH.columnGap;
  }
  const items = columns.flat();
  const top = Math.min(...items.map(({ y, height, above = 0 }) => y - height / 2 - above));
  const bottom = Math.max(...items.map(({ y, height }) => y + height / 2));
  return [-GRAPH.margin, top - GRAPH.margin, x - GRAPH.columnGap + 2 * GRAPH.margin, bottom - top + 2 * GRAPH.margin];
}

function edgePath({ way }) {
  // The edges on one side of a node meet it at different heights, in the order of their other ends.
  const port = (node, side, next) => {
    const order = node[side].toSorted((a, b) => a.y - b.y);
    return node.y + (order.indexOf(next) - (order.length - 1) / 2) * Math.min(18, 36 / order.length);
  };
  const [first, last] = [way[0], way.at(-1)];
  const heights = [port(first, "right", way[1]), ...way.slice(1, -1).map(({ y }) => y), port(last, "left", way.at(-2))];
  const curves = way.slice(1).map((item, at) => {
    const [from, to] = [way[at].x + way[at].room / 2, item.x - item.room / 2];
    return `H${from}C${(from + to) / 2} ${heights[at]} ${(from + to) / 2} ${heights[at + 1]} ${to} ${heights[at + 1]}`;
  });
  const [start, end] = [[first.x + first.width / 2, heights[0]], [last.x - last.width / 2, heights.at(-1)]];
  return { d: `M${start}${curves.join("")}H${end[0]}`, start, end };
}

function drawEdge(edge) {
  let line, arrow, label;
  if (edge.source === edge.target) {
    const { x, y, loops } = edge.source;
    const [top, at] = [y - GRAPH.nodeHeight / 2, loops.indexOf(edge)];
    line = `M${x + 14} ${top}c6 -22 -34 -22 -28 0`;
    arrow = `M${x - 14} ${top}l-3.5 -7h8z`;
    label = { x, y: top - 16 - loops.slice(0, at).flatMap(({ lines }) => lines).length * 14 };
  } else {
    const { d, start, end } = edgePath(edge);
    [line, arrow, label] = [d, edge.isBack ? `M${start}l9 -4.5v9z` : `M${end}l-9 -4.5v9z`, edge.label];
  }
  const lines = edge.lines.map((text, at) => shape("text", { x: label.x, y: label.y - 6 - 14 * (edge.lines.length - 1 - at) }, text));
  return shape("g", { class: `edge${edge.count ? " taken" : ""}` },
    shape("title", {}, [`${edge.from} → ${edge.to}`, ...edge.notes].join("\n")),
    shape("path", { d: line }), shape("path", { d: arrow, class: "arrow" }), ...lines);
}

function drawNode({ id, x, y, width, name, detail, state }, onPick) {
  const node = shape("g", { class: `node ${state}`, transform: `translate(${x} ${y})` },
    shape("title", {}, id),
    shape("rect", { x: -width / 2, y: -GRAPH.nodeHeight / 2, width, height: GRAPH.nodeHeight, rx: 8 }),
    shape("text", { y: detail ? -2 : 4.5, class: "name" }, name), shape("text", { y: 13 }, detail));
  if (!onPick) return node;
  node.onkeydown = (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    onPick(id);
  };
  return Object.assign(node, { role: "button", tabIndex: 0, ariaLabel: `Node ${id}`, ariaDescription: state, onclick: () => onPick(id) });
}

/** A flow has no graph to show: it is one node, whose steps are in the timeline. */
const isDrawable = (graph) => graph?.nodes.some(({ id }) => !id.endsWith("()"));

/** `stateOf` gives a node's {state, count} in a run, and `onPick` is told the id of a node that is clicked. */
function graphFigure(graph, stateOf = () => ({ state: "plain" }), onPick = undefined) {
  const tooLarge = note(`This graph is too large to draw: it has ${counted(graph.nodes.length, "node")}.`);
  if (graph.nodes.length > GRAPH.mostNodes) return tooLarge;
  const nodes = new Map(graph.nodes.map(({ id, type }) => {
    const { state, count } = stateOf(id);
    const [name, detail] = [cutShort(id), [type !== id && cutShort(type), count > 1 && `×${grouped(count)}`].filter(Boolean).join(" ")];
    const width = Math.max(textWidth(name, "600 13px"), textWidth(detail, "11px"), 40) + 26;
    return [id, { id, name, detail, state, width, height: GRAPH.nodeHeight, column: 0, out: [], loops: [] }];
  }));
  const edges = graph.edges.map((edge) => {
    const lines = [...edge.notes.flatMap(wrapped), ...(edge.count > 1 ? [`taken ×${grouped(edge.count)}`] : [])];
    return { ...edge, lines, source: nodes.get(edge.from), target: nodes.get(edge.to) };
  });
  for (const edge of edges) {
    const { source, target, lines } = edge;
    (source === target ? source.loops : source.out).push(edge);
    if (source !== target) continue;
    source.above = (source.above ?? 20) + lines.length * 14;
    source.width = Math.max(source.width, ...lines.map((line) => textWidth(line, "11px")));
  }
  const between = edges.filter(({ source, target }) => source !== target);
  rankNodes([...nodes.values()], between);
  if (between.reduce((sum, { source, target }) => sum + Math.abs(target.column - source.column), 0) > GRAPH.mostStops) return tooLarge;
  const box = placeColumns(fillColumns([...nodes.values()], between));
  const figure = shape("svg", { viewBox: box.join(" "), role: "group", "aria-label": "Graph" },
    ...edges.toSorted((a, b) => a.count - b.count).map(drawEdge), ...[...nodes.values()].map((node) => drawNode(node, onPick)));
  Object.assign(figure.style, { maxWidth: `${box[2]}px`, minWidth: `${box[2] * LEAST_GRAPH_SCALE}px` });
  return figure;
}
