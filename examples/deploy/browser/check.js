// node browser/check.js BUNDLE PRECISION [SCREENSHOT.png]
// Opens the page in headless Chromium, types a reference post, and checks what the page shows.
import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";
import { questionsOf, WORST_ERROR } from "../bundle.js";
import { serve } from "./serve.js";

const ROUNDING = 0.0005;
const [folder, precision, screenshot] = process.argv.slice(2);
const read = (name) => JSON.parse(readFileSync(join(folder, name), "utf8"));

function findChromium() {
  const names = ["chromium", "chromium-browser", "google-chrome"];
  const places = process.env.PATH.split(delimiter).flatMap((place) => names.map((name) => join(place, name)));
  return process.env.CHROMIUM ?? places.find(existsSync) ?? assert.fail("Put chromium on PATH, or set CHROMIUM.");
}

async function check(page) {
  const status = await page.waitForSelector("#status[data-state]", { timeout: 300_000 });
  assert.equal(await status.getAttribute("data-state"), "ready", await status.textContent());

  const manifest = read("manifest.json");
  const { text, context, expected } = read("reference.json").cases[0];
  if (manifest.preprocessing.context_tokens) await page.fill("#context", context);
  await page.fill("#text", text);
  await page.waitForSelector("#scores td");

  const names = await page.locator("#scores tbody th").allTextContents();
  const rowNames = ({ perspectives }) => [...perspectives.map((each) => `${each.trait}: ${each.value}`), "Most annotators"];
  assert.deepEqual(names, questionsOf(manifest).flatMap(rowNames));
  const shown = await page.locator("#scores td").allTextContents();
  const rows = questionsOf(expected[precision]).flatMap((each) => [...each.probabilities, each.probability]);
  const wanted = rows.flatMap((row) => (row.length === 2 ? row[1] : row));
  const close = (value, at) => Math.abs(value - shown[at]) <= WORST_ERROR[precision] + ROUNDING;
  assert.ok(wanted.every(close), `The page shows ${shown}, and the reference is ${wanted}.`);
  if (screenshot) await page.screenshot({ path: screenshot, fullPage: true });
  return status.textContent();
}

const { server, page: address } = await serve(folder, 0);
let browser;
try {
  assert.ok(precision, "Usage: node browser/check.js BUNDLE PRECISION [SCREENSHOT.png]");
  browser = await chromium.launch({ executablePath: findChromium(), args: ["--disable-gpu", "--disable-quic"] });
  const page = await browser.newPage({ viewport: { width: 800, height: 600 } });
  await page.goto(`${address}?precision=${precision}`);
  console.log(await check(page));
} catch (error) {
  console.error(error.message);
  process.exitCode = 1;
} finally {
  await browser?.close();
  server.close();
}
