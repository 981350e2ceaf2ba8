// What Node.js and the browser share: preprocessing, scoring, and replaying a bundle's reference cases.
import { Tokenizer } from "@huggingface/tokenizers";
import { decodeHTMLStrict } from "entities/decode";

const FORMAT_VERSION = 3;
const BATCH_ROWS = 64;
export const WORST_ERROR = { fp32: 1e-4, int8: 0.06 };

// Counts code points, not UTF-16 units. trim() would keep U+0085 and take U+FEFF.
function clip(text, chars) {
  const kept = [...text.replace(/^\p{White_Space}+/u, "")].slice(0, chars);
  return kept.slice(0, kept.findLastIndex((char) => /\P{White_Space}/u.test(char)) + 1).join("");
}

/** A sole question's fields are the record's own. */
export const questionsOf = (record) => record.questions ?? [record];

export class Bundle {
  /** `read` gives one of the bundle's JSON files, and `load` a session for a `graph` and its `weights`. */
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
    const combiner = variant.passages && (await load({ ...variant, graph: variant.passages }));
    const questions = questionsOf(manifest);
    return Object.assign(new Bundle(), { ort, precision, read, manifest, questions, tokenizer, session, combiner });
  }

  /** The name of a question's tensor, such as `label_0`. A sole question's has no number. */
  #tensor(stem, question) {
    return this.questions.length > 1 ? `${stem}_${question}` : stem;
  }

  #tokenise(text, chars) {
    let cleaned = (text ?? "").toWellFormed();
    // Format 1 has no cleaning.
    for (const { pattern, replacement, normal_form } of this.manifest.preprocessing.cleaning ?? []) {
      cleaned = normal_form
        ? cleaned.normalize(normal_form)
        : cleaned.replace(new RegExp(pattern, "gu"), replacement ?? ((entity) => decodeHTMLStrict(entity)));
    }
    return this.tokenizer.encode(clip(cleaned, chars), { add_special_tokens: false }).ids;
  }

  /** The text's token ids, in passages. */
  #cut(text, room) {
    const { cutting, max_chars } = this.manifest.preprocessing;
    const ids = this.#tokenise(text, cutting?.most_chars ?? max_chars);
    if (!cutting || ids.length <= cutting.whole_tokens) return ids.length ? [ids.slice(0, room)] : [];
    const { passage_tokens: size, stride } = cutting;
    const last = ids.length - size;
    const starts = Array.from({ length: 1 + Math.ceil(last / stride) }, (_, at) => Math.min(at * stride, last));
    return starts.map((start) => ids.slice(start, start + size));
  }

  /** A row of token ids for each of a post's passages. An ordinary post has one, and an empty one none. */
  passages(text, context) {
    const spec = this.manifest.preprocessing;
    const room = spec.max_tokens - spec.start_ids.length - spec.end_ids.length;
    const chars = Math.floor((spec.max_chars * Math.min(spec.context_tokens, spec.max_tokens)) / spec.max_tokens);
    const contextIds = this.#tokenise(context, chars).slice(0, spec.context_tokens);
    return this.#cut(text, room).map((words) => {
      const roomLeft = room - words.length - spec.context_start_ids.length - spec.context_end_ids.length;
      const extra = contextIds.slice(0, Math.max(0, roomLeft));
      const ids = [...spec.start_ids, ...words, ...spec.end_ids];
      return extra.length ? [...ids, ...spec.context_start_ids, ...extra, ...spec.context_end_ids] : ids;
    });
  }

  /** The graph's outputs for one post. Its passages are equally long, so they need no padding. */
  async #outputs(rows) {
    const parts = [];
    for (let at = 0; at < rows.length; at += BATCH_ROWS) {
      const batch = rows.slice(at, at + BATCH_ROWS);
      const ids = BigInt64Array.from(batch.flat(), BigInt);
      const matrix = (values) => new this.ort.Tensor("int64", values, [batch.length, batch[0].length]);
      parts.push(await this.session.run({ input_ids: matrix(ids), attention_mask: matrix(ids.map(() => 1n)) }));
    }
    if (rows.length === 1) return { ...parts[0], strangeness: parts[0].strangeness?.data[0] ?? null };
    const all = (name) => parts.flatMap((part) => [...part[name].data]);
    const inputs = this.questions.map(({ perspectives, labels }, question) => {
      const name = this.#tensor("probabilities", question);
      const shape = [rows.length, perspectives.length, labels.length];
      return [`passage_${name}`, new this.ort.Tensor("float32", all(name), shape)];
    });
    const strangeness = all("strangeness").reduce((sum, each) => sum + each) / 2;
    return { ...(await this.combiner.run(Object.fromEntries(inputs))), strangeness };
  }

  /** From one post's `passages`: its `strangeness`, its `probabilities` by perspective and label, `probability`
   * by label, and `label` index, which is null if the post is unfamiliar. With several questions, each of
   * `questions` has the last three. */
  async score(rows) {
    const { strangeness, ...outputs } = await this.#outputs(rows);
    const isUnfamiliar = strangeness !== null && strangeness > this.manifest.strangeness_limit;
    const questions = this.questions.map(({ labels, perspectives }, question) => {
      const values = (stem) => [...outputs[this.#tensor(stem, question)].data];
      const flat = values("probabilities");
      return {
        probabilities: perspectives.map((_, at) => flat.slice(at * labels.length, (at + 1) * labels.length)),
        probability: values("probability"),
        label: isUnfamiliar ? null : Number(values("label")[0]),
      };
    });
    return { strangeness, ...(questions.length > 1 ? { questions } : questions[0]) };
  }

  /** Scores the reference cases, and throws unless they are reproduced. */
  async replay() {
    const { cases: ordinary, long_cases = [], empty_texts = [] } = await this.read("reference.json");
    const cases = [...ordinary.map((each) => ({ ...each, passages: [each.input_ids] })), ...long_cases];
    if (empty_texts.some((text) => this.passages(text).length)) {
      throw new Error("A post that is empty in the reference has token ids.");
    }
    const numbers = (post) => questionsOf(post).flatMap((each) => [...each.probabilities.flat(), ...each.probability]);
    const [precision, limit] = [this.precision, WORST_ERROR[this.precision]];
    let worst = 0;
    for (const { text, context, passages, strangeness = null, expected } of cases) {
      const rows = this.passages(text, context);
      if (JSON.stringify(rows) !== JSON.stringify(passages)) {
        throw new Error(`The token ids of ${JSON.stringify(text)} differ from the reference.`);
      }
      const scored = await this.score(rows);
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
