// Scores a post as it is typed. Questions, labels and perspectives come from users' data, so they are set as text.
import * as ort from "onnxruntime-web";
import { Bundle, questionsOf } from "../bundle.js";

const BUNDLE = new URL("../bundle/", import.meta.url);
const byId = (id) => document.getElementById(id);

async function read(name) {
  const response = await fetch(new URL(name, BUNDLE));
  if (!response.ok) throw new Error(`The bundle has no ${name}.`);
  return response.json();
}

function load({ graph, weights }) {
  // A graph names its weights file relative to itself, and a browser has to be told where that is.
  const externalData = weights.map((file) => ({ path: file.split("/").pop(), data: new URL(file, BUNDLE).href }));
  return ort.InferenceSession.create(new URL(graph, BUNDLE).href, { externalData });
}

function element(tag, children, properties = {}) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** One question's verdict and table. */
function answer({ question, labels, perspectives }, { probabilities, probability, label }, isOneOfSeveral) {
  const shown = (byLabel) => (labels.length === 2 ? byLabel.slice(1) : byLabel);
  const cell = (value) => element("td", [element("progress", [], { value }), value.toFixed(3)]);
  const row = (name, byLabel) => element("tr", [element("th", [name]), ...shown(byLabel).map(cell)]);
  const headings = ["Perspective", ...shown(labels).map((name) => `Probability of ${name}`)];
  const verdict =
    label === null
      ? ["No prediction: the model cannot read this post."]
      : ["Prediction: ", element("strong", [labels[label]])];
  return element("section", [
    ...(isOneOfSeveral ? [element("h2", [question.name])] : []),
    element("p", verdict),
    element("table", [
      element("thead", [element("tr", headings.map((name) => element("th", [name])))]),
      element("tbody", [
        ...perspectives.map(({ trait, value }, at) => row(`${trait}: ${value}`, probabilities[at])),
        row("Most annotators", probability),
      ]),
    ]),
  ]);
}

async function showScores(bundle) {
  const passages = bundle.passages(byId("text").value, byId("context").value);
  if (!passages.length) return byId("scores").replaceChildren(element("p", ["Type a post."]));
  const scored = questionsOf(await bundle.score(passages));
  byId("scores").replaceChildren(...bundle.questions.map((each, at) => answer(each, scored[at], scored.length > 1)));
}

function report(state, message) {
  byId("status").textContent = message;
  byId("status").dataset.state = state;
}

try {
  const precision = new URLSearchParams(location.search).get("precision") ?? "fp32";
  const bundle = await Bundle.open({ ort, precision, read, load });
  const replayed = await bundle.replay();
  let pause;
  const update = () => showScores(bundle).catch((error) => report("failed", error.message));
  document.addEventListener("input", () => {
    clearTimeout(pause);
    pause = setTimeout(update, 150);
  });
  byId("context-field").hidden = !bundle.manifest.preprocessing.context_tokens;
  byId("text").disabled = false;
  await update();
  report("ready", replayed);
} catch (error) {
  report("failed", error.message ?? String(error));
}
