// What Node.js and the browser share: preprocessing, scoring, and replaying a bundle's reference cases.
import { Tokenizer } from "@huggingface/tokenizers";
import { decodeHTMLStrict } from "entities/decode";

const FORMAT_VERSION = 3;
export const WORST_ERROR = { fp32: 1e-4, int8: 0.06 };

// Counts code points, not UTF-16 units. trim() would keep U+0085 and take U+FEFF.
function clip(text, chars) {
  const kept = [...text.replace(/^\p{White_Space}+/u, "")].slice(0, chars);
  return kept.slice(0, kept.findLastIndex((char) => /\P{White_Space}/u.test(char)) + 1).join("");
}

export class Bundle {
  /** `read` gives one of the bundle's JSON files, and `load` a session for one of its precisions. */
  static async open({ ort, precision, read, load }) {
    const manifest = await read("manifest.json");
    if (manifest.format_version > FORMAT_VERSION) {
      throw new Error(`The bundle has a newer format than version ${FORMAT_VERSION}.`);
    }
    if (!Object.hasOwn(WORST_ERROR, precision)) throw new Error("The precision must be fp32 or int8.");
    const variant = manifest.precisions[precision];
    if (!variant) throw new Error(`The bundle has no ${precision} graph: ${manifest.left_out[precision]}.`);
    const tokenizer = new Tokenizer(await read("tokenizer.json"), {});
    const session = await load(variant);
    return Object.assign(new Bundle(), { ort, precision, read, manifest, tokenizer, session });
  }

  #tokenise(text, chars) {
    let cleaned = (text ?? "").toWellFormed();
    // Format 1 has no cleaning.
    for (const { pattern, replacement } of this.manifest.preprocessing.cleaning ?? []) {
      cleaned = cleaned.replace(new RegExp(pattern, "gu"), replacement ?? ((entity) => decodeHTMLStrict(entity)));
    }
    return this.tokenizer.encode(clip(cleaned, chars), { add_special_tokens: false }).ids;
  }

  /** A post's token ids. A post without text has none, and gets no scores. */
  encode(text, context) {
    const spec = this.manifest.preprocessing;
    let room = spec.max_tokens - spec.start_ids.length - spec.end_ids.length;
    const words = this.#tokenise(text, spec.max_chars).slice(0, room);
    if (!words.length) return [];
    room -= words.length + spec.context_start_ids.length + spec.context_end_ids.length;
    const chars = Math.floor((spec.max_chars * Math.min(spec.context_tokens, spec.max_tokens)) / spec.max_tokens);
    const extra = this.#tokenise(context, chars).slice(0, Math.max(0, Math.min(room, spec.context_tokens)));
    const ids = [...spec.start_ids, ...words, ...spec.end_ids];
    return extra.length ? [...ids, ...spec.context_start_ids, ...extra, ...spec.context_end_ids] : ids;
  }

  /** One post's `probabilities` by perspective and label, `probability` by label, `strangeness`, and `label`
   * index, which is null if the post is unfamiliar. */
  async score(ids) {
    const row = (values) => new this.ort.Tensor("int64", BigInt64Array.from(values, BigInt), [1, ids.length]);
    const found = await this.session.run({ input_ids: row(ids), attention_mask: row(ids.map(() => 1)) });
    const { labels, perspectives, strangeness_limit } = this.manifest;
    const strangeness = found.strangeness?.data[0] ?? null;
    const flat = [...found.probabilities.data];
    return {
      probabilities: perspectives.map((_, at) => flat.slice(at * labels.length, (at + 1) * labels.length)),
      probability: [...found.probability.data],
      strangeness,
      label: strangeness !== null && strangeness > strangeness_limit ? null : Number(found.label.data[0]),
    };
  }

  /** Scores the reference cases, and throws unless they are reproduced. */
  async replay() {
    const { cases, empty_texts = [] } = await this.read("reference.json");
    if (empty_texts.some((text) => this.encode(text).length)) {
      throw new Error("A post that is empty in the reference has token ids.");
    }
    const numbers = ({ probabilities, probability }) => [...probabilities.flat(), ...probability];
    const [precision, limit] = [this.precision, WORST_ERROR[this.precision]];
    let worst = 0;
    for (const { text, context, input_ids, strangeness = null, expected } of cases) {
      const ids = this.encode(text, context);
      if (String(ids) !== String(input_ids)) {
        throw new Error(`The token ids of ${JSON.stringify(text)} differ from the reference.`);
      }
      const scored = await this.score(ids);
      if (strangeness !== null && scored.strangeness !== strangeness) {
        throw new Error(`The strangeness of ${JSON.stringify(text)} differs from the reference.`);
      }
      const found = numbers(scored);
      numbers(expected[precision]).forEach((value, at) => (worst = Math.max(worst, Math.abs(value - found[at]))));
    }
    const shown = worst.toExponential(1);
    if (!(worst <= limit)) throw new Error(`The worst error, ${shown}, is over the ${precision} limit of ${limit}.`);
    return `${cases.length} reference cases reproduced in ${precision}: worst error ${shown}`;
  }
}
