// Draws the data that timeline_page.py writes. Users' text only ever goes in as text nodes and titles.
const PAGE = 25;
// A recording that would be drawn tighter than this gets a close-up under its overview.
const PIXELS_PER_SECOND = 8;
// A lane with more spans than this is drawn as columns of shares, since each would be thinner than a pixel or two.
const MAX_SPANS = 400, COLUMN_PIXELS = 5;
const STEPS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400];

const $ = (selector) => document.querySelector(selector);
const labels = JSON.parse($("#labels").textContent);
const recordings = [...document.querySelectorAll("script.recording")].map((data) => JSON.parse(data.textContent));
const audio = $("audio");
let page = 0, views = new Map(), playing = null, drawnWidth = 0;

function make(tag, className = "", ...children) {
  const element = Object.assign(document.createElement(tag), { className });
  element.append(...children);
  return element;
}

function button(action, ...children) {
  return Object.assign(make("button", "", ...children), { onclick: action });
}

function painted(element, label) {
  const { name, colour, ink } = labels[label];
  if (colour) Object.assign(element.style, { background: colour, color: ink });
  else element.classList.add(name);
  return element;
}

const named = (label) => [painted(make("i", "swatch"), label), labels[label].name];

function clock(seconds) {
  const whole = Math.floor(seconds), two = (number) => String(Math.floor(number)).padStart(2, "0");
  const minutes = whole < 3600 ? Math.floor(whole / 60) : `${Math.floor(whole / 3600)}:${two((whole / 60) % 60)}`;
  return `${minutes}:${two(whole % 60)}`;
}

function describe({ label, top, probability }) {
  const name = labels[label].name, share = `${Math.round(100 * probability)}%`;
  if (top === null) return name;
  return top === label ? `${name} ${share}` : `${name} (${labels[top].name} ${share})`;
}

// The lanes of one recording from `from` to `to` seconds, with an axis and a cursor.
class Strip {
  constructor(view, from, to) {
    Object.assign(this, { view, from, to, cursor: make("div", "cursor") });
    this.cursor.hidden = true;
    this.lanes = make("div", "lanes", ...view.spans.map((spans) => this.lane(spans)), this.axis(), this.cursor);
    const names = view.recording.lanes.map(({ channel }) => make("span", "", make("b", "", "channel "), channel));
    this.element = make("div", "strip", make("div", "names", ...names), this.lanes);
  }

  share(seconds) {
    return seconds / (this.to - this.from);
  }

  place(element, start, end) {
    const first = Math.max(start, this.from);
    element.style.left = `${100 * this.share(first - this.from)}%`;
    if (end !== undefined) element.style.width = `${100 * this.share(Math.min(end, this.to) - first)}%`;
    return element;
  }

  lane(all) {
    const spans = all.filter((span) => span.end > this.from && span.start < this.to), lane = make("div", "lane");
    lane.append(...(spans.length > MAX_SPANS ? this.columns(spans) : spans.map((span) => this.span(span))));
    lane.onclick = (event) => {
      const box = lane.getBoundingClientRect();
      const time = this.from + ((event.clientX - box.left) / box.width) * (this.to - this.from);
      const span = event.target.span ?? spans.find((span) => span.end > time);
      // An utterance is heard from its start, and minutes of music from the place of the click.
      if (span) play(this.view, span, span.top === null ? Math.max(time, span.start) : span.start);
    };
    return lane;
  }

  span(span) {
    const { name, colour } = labels[span.label];
    const pixels = drawnWidth * this.share(Math.min(span.end, this.to) - Math.max(span.start, this.from));
    // The name or its first letters, so that colour is not the only sign.
    const length = colour && [name.length, 3, 1].find((length) => 7 * length + 4 <= pixels);
    const letters = [...name].slice(0, length ?? 0).join("");
    const element = make("div", pixels > 6 ? "span wide" : "span", letters);
    Object.assign(element, { span, title: `${clock(span.start)}–${clock(span.end)}  ${describe(span)}` });
    return this.place(painted(element, span.label), span.start, span.end);
  }

  columns(spans) {
    const count = Math.floor(drawnWidth / COLUMN_PIXELS), seconds = (this.to - this.from) / count;
    const shares = Array.from({ length: count }, () => labels.map(() => 0));
    for (const span of spans) {
      const start = (span.start - this.from) / seconds, end = Math.min(count, (span.end - this.from) / seconds);
      for (let column = Math.max(0, Math.floor(start)); column < end; column++) {
        shares[column][span.label] += Math.min(end, column + 1) - Math.max(start, column);
      }
    }
    return shares.map((column, number) => {
      const element = make("div", "column");
      column.forEach((share, label) => {
        if (share) element.appendChild(painted(make("div"), label)).style.height = `${100 * share}%`;
      });
      // With an overlap, or rounding would leave white lines between them.
      return this.place(element, this.from + number * seconds, this.from + (number + 1.2) * seconds);
    });
  }

  axis() {
    const pixels = (seconds) => drawnWidth * this.share(seconds), axis = make("div", "axis");
    const step = STEPS.find((step) => pixels(step) >= 64) ?? this.to - this.from;
    for (let time = Math.ceil(this.from / step) * step; pixels(this.to - time) > 44; time += step) {
      axis.append(this.place(make("span", "", clock(time)), time));
    }
    return axis;
  }

  point(time) {
    this.cursor.hidden = !(time >= this.from && time <= this.to);
    if (!this.cursor.hidden) this.place(this.cursor, time);
  }
}

// One recording on the page. Its spans are parsed only now, so that a page of thousands opens quickly.
class View {
  constructor(recording) {
    const fields = ([start, end, label, top, probability, part]) => ({ start, end, label, top, probability, part });
    this.recording = recording;
    this.spans = JSON.parse($(`#spans-${recording.number}`).textContent).map((lane) => lane.map(fields));
    this.inOrder = this.spans.flat().sort((one, other) => one.start - other.start);
    this.whole = new Strip(this, recording.start, recording.end);
    const length = make("small", "", `${clock(recording.end - recording.start)} long`);
    this.element = make("section", "", make("h3", "", recording.path, length), this.whole.element);
    this.window = STEPS.findLast((step) => step * PIXELS_PER_SECOND <= drawnWidth) ?? 1;
    if (recording.end - recording.start > 2 * this.window) this.addCloseUp();
    this.element.append(this.jumps(), recording.parts ? "" : this.chooser());
  }

  addCloseUp() {
    const turn = (step) => () => this.zoom(this.close.from + step * this.window);
    this.frame = this.whole.lanes.appendChild(make("div", "window"));
    this.caption = make("span");
    this.closeUp = make("div");
    const caption = make("div", "caption", button(turn(-1), "Earlier"), button(turn(1), "Later"), this.caption);
    this.element.append(caption, this.closeUp);
    this.zoom(this.recording.start);
  }

  zoom(time) {
    const from = Math.max(this.recording.start, Math.min(time, this.recording.end - this.window));
    this.close = new Strip(this, from, from + this.window);
    this.closeUp.replaceChildren(this.close.element);
    this.caption.textContent = `Close-up of ${clock(from)} to ${clock(from + this.window)}`;
    this.whole.place(this.frame, from, from + this.window);
  }

  jumps() {
    const jumps = make("div", "jumps");
    labels.forEach(({ name }, label) => {
      const spans = this.inOrder.filter((span) => span.label === label);
      const next = () => {
        const now = playing?.recording === this.recording ? position() : -Infinity;
        const span = spans.find((span) => span.start > now + 0.01) ?? spans[0];
        play(this, span, span.start);
      };
      if (spans.length && name !== "silence") jumps.append(button(next, ...named(label)));
    });
    return jumps;
  }

  chooser() {
    const input = Object.assign(make("input"), { type: "file", hidden: true });
    input.onchange = () => {
      this.recording.file = input.files[0];
      playing = null;
      play(this, this.inOrder[0], this.inOrder[0].start);
    };
    return make("p", "", "Its audio is not in this page. ", button(() => input.click(), "Play it from your disk"), input);
  }

  point(time, follow) {
    if (follow && this.close && !(time >= this.close.from && time <= this.close.to)) this.zoom(time - this.window / 10);
    this.whole.point(time);
    this.close?.point(time);
  }
}

function storedAudio(recording, part) {
  const text = $(`#audio-${recording.number}-${part}`).textContent, pieces = [], size = 1 << 20;
  for (let at = 0; at < text.length; at += size) {
    const bytes = atob(text.slice(at, at + size)), piece = new Uint8Array(bytes.length);
    for (let index = 0; index < bytes.length; index++) piece[index] = bytes.charCodeAt(index);
    pieces.push(piece);
  }
  return new Blob(pieces, { type: "audio/mpeg" });
}

const position = () => playing.offset + audio.currentTime;

function say(text) {
  $("#player").hidden = false;
  $("#playing").textContent = text;
}

function play(view, span, time) {
  const { recording } = view, part = recording.parts ? span.part : null;
  views.get(playing?.recording)?.point(NaN);
  if (!recording.parts && !recording.file) {
    audio.pause();
    playing = null;
    audio.hidden = true;
    view.point(time, true);
    return say(`${recording.path}  ${clock(span.start)}  ${describe(span)}. Its audio is not in this page.`);
  }
  if (playing?.recording !== recording || playing.part !== part) {
    URL.revokeObjectURL(audio.src);
    audio.src = URL.createObjectURL(recording.file ?? storedAudio(recording, part));
    playing = { recording, part, offset: recording.parts?.[part] ?? 0, spans: view.spans };
  }
  audio.hidden = false;
  audio.currentTime = time - playing.offset;
  audio.play().catch(() => {});  // a second click interrupts the first, and real failures reach `onerror`
  follow(true);
}

// The close-up turns with the cursor, unless the reader has turned it elsewhere.
function follow(jumped) {
  if (!playing || audio.error) return;
  const { recording, spans } = playing, time = position(), view = views.get(recording);
  view?.point(time, jumped || !view.close?.cursor.hidden);
  const heard = spans.map((lane, number) => {
    const span = lane.find((span) => span.start <= time + 0.01 && time < span.end);
    return (spans.length > 1 ? `channel ${recording.lanes[number].channel}: ` : "") + (span ? describe(span) : "–");
  });
  say([recording.path, clock(time), ...heard].join(" · "));
}

audio.ontimeupdate = () => follow(false);
audio.onseeking = () => follow(true);
audio.onerror = () => say("This browser cannot play that file. Run novadist predict on it alone, for a page with its audio.");
// The clips of a dataset or a manifest play one after the other.
audio.onended = () => {
  const view = views.get(playing?.recording), starts = view?.recording.parts;
  const next = starts && view.inOrder.find((span) => starts[span.part] > playing.offset);
  if (next) play(view, next, next.start);
};

function summaryRows(recording) {
  const link = Object.assign(make("a", "", recording.path), { href: "#timelines" });
  link.onclick = (event) => {
    event.preventDefault();
    views.get(recording).element.scrollIntoView();
  };
  return recording.lanes.map(({ channel, main, minutes, total }, number) => {
    const figures = [...minutes, total].map((value) => make("td", value ? "" : "zero", value.toFixed(2)));
    const emotion = make("td", "text", ...(main === null ? ["–"] : named(main)));
    return make("tr", "", make("td", "text long", number ? "" : link), make("td", "", channel), emotion, ...figures);
  });
}

function draw() {
  const wanted = $("#find").value.toLowerCase(), order = $("#order").value;
  const found = recordings.filter((recording) => recording.path.toLowerCase().includes(wanted));
  const amount = (recording) => recording.lanes.reduce((sum, lane) => sum + lane.minutes[order], 0);
  if (order) found.sort((one, other) => amount(other) - amount(one));
  const first = page * PAGE, shown = found.slice(first, first + PAGE);
  drawnWidth = laneWidth();
  views = new Map(shown.map((recording) => [recording, new View(recording)]));
  $("#summary tbody").replaceChildren(...shown.flatMap(summaryRows));
  $("#timelines").replaceChildren(...[...views.values()].map((view) => view.element));
  for (const nav of document.querySelectorAll("nav")) {
    const [previous, next, place] = nav.children;
    nav.hidden = found.length > 0 && found.length <= PAGE;
    previous.disabled = page === 0;
    next.disabled = first + PAGE >= found.length;
    place.textContent = found.length ? `${first + 1} to ${first + shown.length} of ${found.length}` : "No recordings";
  }
  follow(true);
}

function laneWidth() {
  const width = $("#timelines").clientWidth;
  return Math.max(200, width - (width > 600 ? 70 : 20));
}

function turnTo(number) {
  page = number;
  draw();
}

const headings = [...labels.map(({ name }) => name), "total"].map((name) => make("th", "", name));
$("#summary thead").append(
  make("tr", "", make("th", "text", "recording"), make("th", "", "channel"), make("th", "text", "main emotion"), ...headings),
);
labels.forEach(({ name }, label) => {
  $("#legend").append(make("span", "", ...named(label)));
  $("#order").append(new Option(`most ${name} first`, label));
});
$("#controls").hidden = recordings.length < 2;
$("#find").oninput = $("#order").onchange = () => turnTo(0);
for (const turn of document.querySelectorAll("nav button")) {
  turn.onclick = () => {
    turnTo(page + Number(turn.dataset.turn));
    $("#controls").scrollIntoView();
  };
}
addEventListener("resize", () => laneWidth() === drawnWidth || draw());
draw();
