// Drawing part of an image with its boxes. A mark is {box, text, tone, hue, rings, dashed, below, bare, handles}.
const ruler = document.createElement("canvas").getContext("2d");
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const overlap = (a, b) => a[0] < b[2] && b[0] < a[2] && a[1] < b[3] && b[1] < a[3];
const rectangle = ([x, y, right, bottom]) => ({x, y, width: Math.max(right - x, 1), height: Math.max(bottom - y, 1)});

function shape(parent, tag, attributes, text) {
  const made = parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", tag));
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  if (text !== undefined) made.textContent = text;
  return made;
}

/** An outline as `apply` will leave it: stretched, unless it already fits the new box better than the old. */
function movedRings({rings, box: old}, box) {
  const along = axis => rings.flat().map(point => point[axis % 2]);
  const extent = box.map((_, edge) => along(edge).reduce((a, b) => (edge < 2 ? Math.min : Math.max)(a, b), edge < 2 ? Infinity : -Infinity));
  const distance = other => extent.reduce((sum, value, edge) => sum + Math.abs(value - other[edge]), 0);
  const moved = (value, axis) => box[axis] + (value - extent[axis]) * (box[axis + 2] - box[axis]) / (extent[axis + 2] - extent[axis] || 1);
  return distance(box) < distance(old) ? rings : rings.map(ring => ring.map(point => point.map(moved)));
}

/** With no photograph, there is nothing to see beyond the boxes. */
function wholeOf(image, marks) {
  const reach = edge => (edge < 2 ? Math.min : Math.max)(...marks.map(mark => mark.box[edge])) + (edge < 2 ? -0.03 : 0.03) * image.size[edge % 2];
  return image.photograph ? [0, 0, ...image.size] : [0, 1, 2, 3].map(reach);
}

/** Shows at least `wanted`, and more of the image where there is room. Gives the part that is seen. */
function drawView(svg, image, wanted, marks, {crop, veil, onDrag} = {}) {
  const room = [svg.clientWidth, svg.clientHeight];
  const scale = Math.min(...room.map((side, axis) => side / Math.min(wanted[axis + 2] - wanted[axis], image.size[axis])));
  const extent = room.map((side, axis) => Math.min(side / scale, image.size[axis]));
  const corner = extent.map((side, axis) => clamp((wanted[axis] + wanted[axis + 2] - side) / 2, 0, image.size[axis] - side));
  const margin = room.map((side, axis) => (side - scale * extent[axis]) / 2);
  const placed = values => values.map((value, edge) => margin[edge % 2] + scale * (value - corner[edge % 2]));
  const seen = [...corner, corner[0] + extent[0], corner[1] + extent[1]], frame = placed(seen);
  svg.replaceChildren();
  if (!(scale > 0)) return seen;

  const picture = shape(svg, "svg", {width: room[0], height: room[1]}), whole = rectangle(placed([0, 0, ...image.size]));
  if (image.photograph) shape(picture, "image", {...whole, href: image.photograph, preserveAspectRatio: "none"});
  else shape(picture, "rect", {...whole, class: "floor"});
  if (crop) shape(picture, "image", {...rectangle(placed(crop[0])), href: crop[1], preserveAspectRatio: "none"});
  const path = box => `M${box[0]} ${box[1]}H${box[2]}V${box[3]}H${box[0]}z`;
  if (veil && image.photograph) shape(picture, "path", {class: "veil", d: path(frame) + path(placed(veil))});

  const visible = marks.map(mark => ({...mark, at: placed(mark.box)})).filter(mark => mark.tone !== "other" || overlap(mark.at, frame));
  const area = ({at, tone}) => tone === "other" ? (at[2] - at[0]) * (at[3] - at[1]) : tone === "twin" ? -1 : -2;
  for (const mark of visible.filter(mark => !mark.bare).sort((a, b) => area(b) - area(a))) {
    for (const ring of mark.rings ?? []) shape(picture, "polygon", {class: `shape outline ${mark.tone}`, points: ring.map(placed).join(" ")});
    const dashed = mark.dashed ? "dashed" : "";
    if (image.photograph) shape(picture, "rect", {...rectangle(mark.at), class: `shape halo ${mark.tone} ${dashed}`});
    shape(shape(picture, "rect", {...rectangle(mark.at), class: `shape ${mark.tone} ${dashed}`, style: `--hue: ${mark.hue}`}), "title", {}, mark.text);
  }
  // The whole scene names the neighbours inside a large suspect too, which the zoomed view leaves clear.
  const clear = visible.filter(({tone, at}) => tone !== "other" && (onDrag || (at[2] - at[0]) * (at[3] - at[1]) < 150 ** 2));
  drawNames(svg, visible.filter(mark => !veil || mark.tone === "other"), clear.map(mark => mark.at), frame, room, !image.photograph);
  const movable = onDrag && visible.find(mark => mark.handles);
  if (movable) drawHandles(svg, movable, image, scale, onDrag);
  return seen;
}

/** No name covers a suspect or another name. A neighbour's that finds no room is left to its tooltip. */
function drawNames(svg, marks, suspects, frame, room, centred) {
  const taken = [];
  const [above, below] = [Math.min(...suspects.map(at => at[1])), Math.max(...suspects.map(at => at[3]))];
  for (const {text: whole, tone, hue, at, below: under} of marks) {
    const other = tone === "other";
    ruler.font = other ? "500 11px system-ui, sans-serif" : "600 13px system-ui, sans-serif";
    // Where classes are numbered, as teeth are, a narrow box has room for its number.
    const number = other && ruler.measureText(whole).width > at[2] - at[0] && whole.match(/\b(\d+)\)?$/)?.[1];
    const text = number || (whole.length > 32 ? `${whole.slice(0, 31)}…` : whole);
    const width = ruler.measureText(text).width + 8, height = other ? 15 : 20;
    const [left, top, right, bottom] = at.map((value, edge) => clamp(value, frame[edge % 2], frame[edge % 2 + 2]));
    const middle = [(left + right - width) / 2, (top + bottom - height) / 2];
    const inside = [[left, top], [left, bottom - height], [right - width, top], [right - width, bottom - height]];
    const outside = suspects.length ? [[left - 1, above - height - 8], [left - 1, below + 8]] : [[left, top]];
    const over = [left, top - height], column = [middle, [middle[0], top], [middle[0], bottom - height]];
    const corners = other ? [...(centred ? column : [over]), ...inside, [right + 3, top + 3], [left - width - 3, top + 3], [middle[0], bottom]]
      : [...(under ? outside.reverse() : outside), [right - width, outside[0][1]], [left + room[0] / 3, outside[0][1]]];
    const places = corners.map(([x, y]) => [clamp(x, 0, room[0] - width), clamp(y, 0, room[1] - height)]).map(([x, y]) => [x, y, x + width, y + height]);
    const free = among => places.find(place => !among.some(box => overlap(place, box)));
    const place = free([...taken, ...suspects]) ?? (!other || (centred && number) ? free(taken) : null) ?? (!other && places[0]);
    if (!place) continue;
    taken.push(place);
    const name = shape(svg, "g", {class: `name ${tone}`, style: `--hue: ${hue}`});
    shape(name, "rect", {...rectangle(place), rx: 3});
    shape(name, "text", {x: place[0] + 4, y: place[3] - height / 3.6}, text);
  }
}

function drawHandles(svg, {box, at}, image, scale, onDrag) {
  box.forEach((_, edge) => {
    const axis = edge % 2, across = (at[1 - axis] + at[3 - axis]) / 2, [cx, cy] = axis ? [across, at[edge]] : [at[edge], across];
    const handle = shape(svg, "circle", {class: "handle new", cx, cy, r: 4.5, cursor: axis ? "ns-resize" : "ew-resize"});
    handle.onpointerdown = start => {
      svg.setPointerCapture(start.pointerId);
      svg.onlostpointercapture = () => svg.onpointermove = null;
      svg.onpointermove = event => {
        const value = box[edge] + (axis ? event.clientY - start.clientY : event.clientX - start.clientX) / scale;
        const limits = edge < 2 ? [0, box[edge + 2] - 4 / scale] : [box[edge - 2] + 4 / scale, Math.max(image.size[axis], box[edge])];
        onDrag(box.map((old, which) => which === edge ? +clamp(value, ...limits).toFixed(image.size[0] > 1 ? 2 : 6) : old));
      };
    };
  });
}
