// A click on a word or on the timeline plays from there, and a line follows the sound.
const audio = document.querySelector("audio");
const rows = [...document.querySelectorAll("svg[data-from]")];

document.addEventListener("click", (event) => {
  const word = event.target.closest("[data-start]");
  const row = event.target.closest("svg[data-from]");
  if (!word && !row) return;
  const box = row?.getBoundingClientRect();
  const share = row && (event.clientX - box.left) / box.width;
  audio.currentTime = word ? Number(word.dataset.start) : Number(row.dataset.from) + share * row.dataset.seconds;
  audio.play();
});

audio.addEventListener("timeupdate", () => {
  for (const row of rows) {
    const share = (audio.currentTime - row.dataset.from) / row.dataset.seconds;
    const x = share >= 0 && share < 1 ? share * row.viewBox.baseVal.width : -9;
    row.querySelector(".playhead").setAttribute("transform", `translate(${x})`);
  }
});
