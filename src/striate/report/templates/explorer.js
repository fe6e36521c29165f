// The unit explorer. Its data is built by explorer.py; `sprites` holds one row of tiles for each unit,
// with the frames of a tile side by side.
(() => {
  const data = JSON.parse(document.getElementById("unit-data").textContent);
  const list = document.getElementById("unit-list");
  const detail = document.getElementById("unit-detail");
  const sprites = new Image();
  const FRAME_MILLISECONDS = 140;
  const PAUSE_FRAMES = 3;
  let frame = 0;

  function populateNode(node, attributes, children) {
    for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
    node.append(...children);
    return node;
  }
  const createHtml = (tag, attributes, ...children) => populateNode(document.createElement(tag), attributes, children);
  const createSvg = (tag, attributes, ...children) =>
    populateNode(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

  function drawTile(canvas) {
    const size = data.size;
    const x = (canvas.dataset.column * data.frameCount + Math.min(frame, data.frameCount - 1)) * size;
    canvas.getContext("2d").drawImage(sprites, x, canvas.dataset.row * size, size, size, 0, 0, size, size);
    return canvas;
  }

  const createTile = (row, column) =>
    drawTile(createHtml("canvas", { width: data.size, height: data.size, "data-row": row, "data-column": column }));

  function advanceFrame() {
    frame = (frame + 1) % (data.frameCount + PAUSE_FRAMES);
    document.querySelectorAll("#explorer canvas").forEach(drawTile);
  }

  function createTileGroups(row) {
    let column = 0;
    return data.units[row].labels.map((labels, group) => {
      const tiles = labels.map(label => createHtml("div", {}, createTile(row, column++), label));
      return createHtml("div", {}, createHtml("h4", {}, data.headings[group]), createHtml("div", { class: "tiles" }, ...tiles));
    });
  }

  function createNeedles(unit) {
    const lines = unit.needles.filter(([basis]) => data.needles[basis]).map(([basis, percent]) => {
      const [x1, y1, x2, y2] = data.needles[basis];
      const stroke = percent < 0 ? "#2166ac" : "#b2182b";
      return createSvg("line", { x1, y1, x2, y2, stroke, opacity: Math.abs(percent) / 100, "stroke-width": data.size / 110 });
    });
    return createSvg("svg", { class: "needles", viewBox: `-0.5 -0.5 ${data.size} ${data.size}` }, ...lines);
  }

  // Points are evenly spaced, and values are percentages of the largest magnitude.
  function createChart([label, first, last], values) {
    const low = Math.min(0, ...values);
    const toY = value => 80 - (75 * (value - low)) / (100 - low);
    const points = values.map((value, i) => `${5 + (150 * i) / Math.max(values.length - 1, 1)},${toY(value)}`);
    return createSvg("svg", { viewBox: "0 0 160 106", role: "img", "aria-label": label },
      createSvg("path", { d: `M5 5V80M5 ${toY(0)}H155`, fill: "none", stroke: "#999" }),
      createSvg("polyline", { points: points.join(" "), fill: "none", stroke: "#0072b2", "stroke-width": 1.5 }),
      createSvg("text", { x: 5, y: 91 }, first),
      createSvg("text", { x: 155, y: 91, "text-anchor": "end" }, last),
      createSvg("text", { x: 80, y: 102, "text-anchor": "middle" }, label));
  }

  function showUnit(row) {
    const unit = data.units[row];
    [...list.children].forEach((button, i) => button.setAttribute("aria-pressed", i === row));
    detail.replaceChildren(
      data.needles.length ? createNeedles(unit) : "",
      createHtml("h3", {}, `Unit ${unit.index}`),
      createHtml("p", {}, unit.summary),
      ...createTileGroups(row),
      createHtml("h4", { class: "clear" }, "Tuning"),
      createHtml("div", { class: "charts" }, ...unit.curves.map((values, i) => (values.some(Boolean) ? createChart(data.axes[i], values) : ""))));
  }

  sprites.onload = () => {
    data.units.forEach((unit, row) => {
      const button = createHtml("button", { "aria-label": `Unit ${unit.index}` },
        createHtml("span", {}, String(unit.index)), ...unit.labels[0].map((_, column) => createTile(row, column)));
      button.onclick = () => showUnit(row);
      list.append(button);
    });
    showUnit(0);
    if (data.frameCount > 1) setInterval(advanceFrame, FRAME_MILLISECONDS);
  };
  sprites.src = data.sprites;
})();
