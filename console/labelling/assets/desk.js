const KEYS = { d: "defect", c: "clean", s: "skip", u: "undo" };
const SAVED = { defect: "Saved as a defect.", clean: "Saved as clean.", skip: "Skipped.", undone: "Undone. Answer again." };
// The second press of a double one falls within this time, and so cannot answer an item that nobody has read.
const LEAST_MS = 300;
const RETRY_MS = 1000;
const part = (id) => document.getElementById(id);
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
let name = sessionStorage.getItem("name");
let place;
// N was pressed while an answer was being saved. The letters that follow are a note, and no answers.
let wantsNote = false;

// An answer stays in the browser until the server has it, so it outlasts a reload and a restart.
const unsaved = () => `unsaved:${name.toLowerCase()}`;

async function post(answer) {
  for (;;) {
    let why = "the server does not answer. Is `assayline labels serve` running?";
    try {
      const response = await fetch(location.search, { method: "POST", body: JSON.stringify({ name, ...answer }) });
      if (response.ok) return await response.json();
      why = await response.text();
    } catch {
      // `why` says it.
    }
    const trouble = answer ? `Not saved yet; your answer is kept and tried again: ${why}` : `Trying again: ${why}`;
    if (part("trouble").textContent !== trouble) part("trouble").textContent = trouble;
    await pause(RETRY_MS);
  }
}

async function ask(answer) {
  part("controls").disabled = part("who").disabled = true;
  part("status").textContent = answer ? "Saving…" : "";
  if (answer) localStorage.setItem(unsaved(), JSON.stringify(answer));
  [place] = await Promise.all([post(answer), pause(answer ? LEAST_MS : 0)]);
  if (answer) localStorage.removeItem(unsaved());
  show();
  if (answer && place.saved) part("status").textContent = SAVED[answer.said];
  else if (answer) {
    part("status").textContent = "";
    part("trouble").textContent = "That item had been dealt with already, so the earlier step stands.";
  }
}

function show() {
  part("card").innerHTML = place.html; // The server's template has escaped every text in it.
  part("trouble").textContent = "";
  part("note").value = sessionStorage.getItem(draft()) ?? place.note;
  Object.assign(part("progress"), { hidden: false, max: place.total, value: place.total - place.left });
  part("count").textContent = `${place.total - place.left} of ${place.total} done, ${place.yours} by you`;
  for (const id of ["defect", "clean", "skip", "note"]) part(id).disabled = !place.next;
  part("undo").disabled = !place.last;
  part("controls").disabled = part("who").disabled = false;
  part(wantsNote && place.next ? "note" : "card").focus({ preventScroll: true });
  wantsNote = false;
  scrollTo(0, 0);
}

const draft = () => `note:${name}:${place.next?.item}:${place.next?.step}`;

function start() {
  part("enter").hidden = Boolean(name);
  part("who").hidden = part("card").hidden = part("bar").hidden = !name;
  if (!name) return part("name").focus();
  part("who").textContent = name;
  ask(JSON.parse(localStorage.getItem(unsaved())));
}

part("enter").onsubmit = (event) => {
  event.preventDefault();
  name = part("name").value.trim().toWellFormed();
  sessionStorage.setItem("name", name);
  localStorage.setItem("name", name);
  start();
};
part("who").onclick = () => {
  sessionStorage.removeItem("name");
  location.reload();
};
for (const said of ["defect", "clean", "skip"]) {
  part(said).onclick = () => ask({ ...place.next, said, note: part("note").value.toWellFormed() });
}
part("undo").onclick = () => ask({ ...place.last, said: "undone" });
part("note").oninput = () => sessionStorage.setItem(draft(), part("note").value);

addEventListener("keydown", (event) => {
  if (!name || event.repeat || event.isComposing || event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.toLowerCase();
  if (event.target === part("note")) {
    if (key !== "escape" && (key !== "enter" || event.shiftKey)) return;
    part("card").focus({ preventScroll: true });
  } else if (key === "n") {
    wantsNote = part("controls").disabled;
    part("note").focus();
  } else if (Object.hasOwn(KEYS, key)) part(KEYS[key]).click();
  else return;
  event.preventDefault();
});

part("name").value = localStorage.getItem("name") ?? "";
start();
