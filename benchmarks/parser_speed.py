"""The CPU time of a streamed token in a made parser, against the built-in one, inside vLLM and SGLang.

    python benchmarks/parser_speed.py --hub DIR [vllm sglang@0.5.20 ...]

Each side is the engine's own pair of a reasoning parser and a tool parser, fed one token at a time as its server feeds
it, through the end of the output. The call writes a file of this package's source. All formats are cut by Qwen's
tokenizer, which `--hub` must hold. A built-in parser is stopped after `PATIENCE` seconds, and its figure is then the
mean so far, which understates it.
"""

import argparse
import gc
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

PACKAGE = Path(__file__).parents[1] / "workbench"
MODELS = {"JSON": "Qwen/Qwen3-0.6B", "XML": "Qwen/Qwen3.8-27B", "Python": "meta-llama/Llama-4-Scout-17B-16E-Instruct"}
CALLS = {
    "JSON": lambda text: (
        f'<tool_call>\n{{"name": "write_file", "arguments": {{"text": {json.dumps(text)}}}}}\n</tool_call>'
    ),
    "XML": lambda text: (
        f"<tool_call>\n<function=write_file>\n<parameter=text>\n{text}\n</parameter>\n</function>\n</tool_call>"
    ),
    "Python": lambda text: f"[write_file(text={json.dumps(text)})]",
}
SIZES = (100, 1000, 10_000, 100_000)
PATIENCE = 10
PARAMETERS = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
TOOLS = [{"type": "function", "function": {"name": "write_file", "parameters": PARAMETERS}}]
NO_THINKING = {"enable_thinking": False}


def vllm_stream(tokenizer, tool, reasoning):
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
    from vllm.parser import ParserManager

    request = ChatCompletionRequest(messages=[], tools=TOOLS, tool_choice="auto")
    parser = ParserManager.get_parser(tool, reasoning, True)(tokenizer, request.tools, chat_template_kwargs=NO_THINKING)
    prompt = tokenizer.encode("<|im_start|>assistant\n<think>\n\n</think>\n\n")

    def step(text, id, is_last):
        message = parser.parse_delta(text, [id], request, prompt, finished=is_last)
        return [call.function.arguments for call in message.tool_calls if call.function] if message else []

    return step


def sglang_stream(tokenizer, tool, reasoning):
    from sglang.srt.entrypoints.openai.protocol import Tool
    from sglang.srt.function_call.function_call_parser import FunctionCallParser
    from sglang.srt.parser.reasoning_parser import ReasoningParser

    calls = FunctionCallParser([Tool(**tool) for tool in TOOLS], tool, tokenizer=tokenizer)
    reasoner = reasoning and ReasoningParser(reasoning, True, False, tool_call_parser_active=True)
    has_segments = hasattr(calls, "parse_stream_segments")

    def step(text, id, is_last):
        if reasoner:
            text = reasoner.parse_stream_chunk(text)[1] + (reasoner.parse_stream_end()[1] if is_last else "")
        if has_segments:
            segments = calls.parse_stream_segments(text, finished=is_last)
        else:
            segments = [calls.parse_stream_chunk(text), *([calls.parse_stream_end()] if is_last else [])]
        return [call.parameters for _, items in segments for call in items]

    return step


def timed(new_stream, tokens):
    """Microseconds a token at best, the arguments that each step sent, and whether it got to the end."""
    best, spent = float("inf"), 0
    while spent < 1:
        step, sent = new_stream(), []
        gc.collect()
        started = time.process_time()
        for place, (text, id) in enumerate(tokens, 1):
            sent.append(step(text, id, place == len(tokens)))
            if place % 200 == 0 and time.process_time() > started + PATIENCE:
                break
        seconds = time.process_time() - started
        best, spent = min(best, seconds / len(sent) * 1e6), spent + seconds + 0.05
    return best, ["".join(filter(None, parts)) for parts in sent], len(sent) == len(tokens)


def inside_the_engine(engine, tokenizer_folder, parsers):
    sys.path.insert(0, str(PACKAGE))
    import engines  # noqa: F401

    del sys.path[0]
    driver = __import__(f"engines.{engine}.driver", fromlist=["load_plugin"])
    from transformers import AutoTokenizer

    for _, made in parsers.values():
        driver.load_plugin(made[0])
    tokenizer = AutoTokenizer.from_pretrained(tokenizer_folder)
    source = "".join(path.read_text() for path in sorted(PACKAGE.glob("[dv]i*/**/*.py")))
    source = source.encode("ascii", "ignore").decode().replace("<", "(")  # so that it holds no marker
    source_ids, stream = tokenizer.encode(source), vllm_stream if engine == "vllm" else sglang_stream
    gc.collect()
    gc.freeze()
    for format, pairs in parsers.items():
        for size in SIZES:
            text = tokenizer.decode(source_ids[:size])
            raw = CALLS[format](text)
            tokens = [(tokenizer.decode([id]), id) for id in tokenizer.encode(raw)]
            (theirs, _, is_whole), (ours, sent, _) = (
                timed(lambda pair=pair: stream(tokenizer, *pair), tokens) for pair in pairs
            )
            assert json.loads("".join(sent)) == {"text": text}
            value = len(tokenizer.encode(raw[: raw.index("text") + 4])) + 1  # the first token that can hold a part
            lag = next(at for at in range(len(sent)) if len("".join(sent[: at + 1])) > len('{"text": "')) - value
            row = {"format": format, "size": size, "theirs": theirs, "ours": ours, "is_whole": is_whole, "lag": lag}
            print("ROW", json.dumps(row), flush=True)


def race(spec, hub, folder):
    import workbench as wb
    from workbench.engines.made_parser import write_parser

    with wb.engine(spec) as live:
        name, python = live.engine.name, live.engine._host.python()
        print(live.name)
    parsers, paths = {}, []
    for format, repo in MODELS.items():
        model = wb.model(repo, hub=hub)
        made, known = write_parser(model, folder / format), model.engines[name]
        parsers[format] = [(known["tool"], known.get("reasoning")), (made.name, made.name)]
        paths.append(str(made.installed()))
    job = json.dumps([name, str(hub / MODELS["JSON"]), parsers])
    env = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    done = subprocess.run([python, "-P", __file__, "--inside", job], env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr[-2000:])
    rows = [json.loads(line[4:]) for line in done.stdout.splitlines() if line.startswith("ROW ")]
    for row in rows:
        theirs = f"{'' if row['is_whole'] else 'over '}{row['theirs']:.1f}"
        print(
            f"  {row['format']:7}{row['size']:>8,} tokens: {row['ours']:5.1f} µs against {theirs:>12}, "
            f"{row['ours'] / row['theirs']:.3f} of it; streams after {row['lag']} tokens"
        )
    ratios = [row["ours"] / row["theirs"] for row in rows]
    growth = [row["ours"] / rows[place - len(SIZES) + 1]["ours"] for place, row in enumerate(rows)]
    figures = [
        ("Geometric mean of the ratios", geometric_mean(ratios), 0.5),
        ("Worst ratio", max(ratios), 1),
        ("Longest against shortest", max(growth[len(SIZES) - 1 :: len(SIZES)]), 1),
        ("Tokens until an argument streams", max(row["lag"] for row in rows), 5),
    ]
    for words, figure, target in figures:
        print(f"  {words}: {figure:.3g} (target: at most {target}){'' if figure <= target else ' MISSED'}")
    return all(figure <= target for _, figure, target in figures)


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("engines", nargs="*", default=["vllm", "sglang"])
    arguments.add_argument("--hub", type=Path)
    arguments.add_argument("--inside", help=argparse.SUPPRESS)
    options = arguments.parse_args()
    if options.inside:
        inside_the_engine(*json.loads(options.inside))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            met = [race(spec, options.hub, Path(scratch)) for spec in options.engines]
        sys.exit(0 if all(met) else 1)
