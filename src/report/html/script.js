const layers = [...document.querySelectorAll("#layers details")];

// Layers share their kernels, so a listing is copied in only when it is wanted.
function fillListing(layer) {
  const view = layer.querySelector("pre:empty");
  if (!view) return;
  view.append(document.getElementById(view.dataset.listing).content.cloneNode(true));
  view.scrollTop = (view.querySelector("b")?.offsetTop ?? 0) - 40;
}

function markInGraph(layer) {
  document.querySelector(".chosen")?.classList.remove("chosen");
  const node = document.getElementById("n" + layer.id.slice(1));
  node?.classList.add("chosen");
  node?.scrollIntoView({ block: "nearest", inline: "nearest" });
}

function follow(hash) {
  const layer = layers.find((one) => "#" + one.id === hash);
  if (!layer) return;
  layer.hidden = false;
  layer.open = true;
  layer.scrollIntoView();
  markInGraph(layer);
}

for (const layer of layers) {
  layer.addEventListener("toggle", () => {
    if (!layer.open) return;
    fillListing(layer);
    markInGraph(layer);
  });
}

document.querySelector("input").addEventListener("input", ({ target }) => {
  const words = target.value.toLowerCase().split(/\s+/);
  for (const layer of layers) {
    const row = layer.firstChild.textContent.toLowerCase();
    layer.hidden = !words.every((word) => row.includes(word));
  }
});

addEventListener("click", ({ target }) => {
  const link = target.closest("a");
  if (link) follow(link.getAttribute("href") ?? link.getAttribute("xlink:href"));
});
addEventListener("hashchange", () => follow(location.hash));
document.querySelector("#graph .node")?.scrollIntoView({ block: "nearest", inline: "center" });
follow(location.hash);
