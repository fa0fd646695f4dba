"""Run by an engine's Python. Each line of input is a tag and some texts; each of output says which the tag admits."""

import json
import sys
from unittest.mock import MagicMock

import tvm_ffi  # noqa: F401  (first, as it would take the stub for the real torch)

# xgrammar wants these two for tensors and tokenizers, and matching text needs neither.
sys.modules["torch"] = sys.modules["transformers"] = MagicMock()
import xgrammar  # noqa: E402

compiler = xgrammar.GrammarCompiler(xgrammar.TokenizerInfo([]), max_threads=1)
for line in sys.stdin:
    tag, texts = json.loads(line)
    grammar, admitted = compiler.compile_structural_tag(json.dumps(tag)), []
    for text in texts:
        matcher = xgrammar.GrammarMatcher(grammar, terminate_without_stop_token=True)
        admitted.append(matcher.accept_string(text) and matcher.is_terminated())
    print(json.dumps(admitted), flush=True)
