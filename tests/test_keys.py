"""A key, in every place and spelling that we know, reaches no output, saved file, notebook or history."""

import json
import os
import string
import subprocess
import sys
from urllib.parse import quote

import pytest
from captures import OPEN, SOUND, assistant, call, command, part, reply, request, stream, whole
from hypothesis import given, settings
from hypothesis import strategies as st
from proxy import serving

from workbench.diagnosis.doctor import doctor
from workbench.diagnosis.exchange import Exchange
from workbench.errors import InputError
from workbench.files import bundled
from workbench.views.capture_payload import captures_payload
from workbench.views.display import diagnosis as page_of

URL = "https://a.test/v1/chat/completions"
PARAMETERS = ("key", "apikey", "api_key", "api-key", "token", "access_token", "subscription-key")
HEADERS = ("apikey", "api-key", "X-API-KEY", "x-goog-api-key", "Ocp-Apim-Subscription-Key", "X-Auth-Token")
SCHEMES = ("Authorization: Bearer", "AUTHORIZATION: BEARER", "Authorization: Api-Key", "proxy-authorization: Basic")
PREFIXES = ("sk-", "csk-", "gsk_", "nvapi-", "xai-", "hf_", "AIza", "pplx-", "fw_")
PLACES = [
    *(f"POST {URL}?{name}=SECRET" for name in PARAMETERS),
    *(f"POST {URL}?alt=sse&{name}=SECRET" for name in PARAMETERS),
    *(f"{name}: SECRET" for name in HEADERS),
    *(f"{{'{name}': 'SECRET'}}" for name in HEADERS),
    *(f"{scheme} SECRET" for scheme in SCHEMES),
    *(f"curl {URL} -H '{scheme} SECRET'" for scheme in SCHEMES),
    *(f"used {prefix}SECRET" for prefix in PREFIXES),
    '{"name": "x-api-key",\n  "value": "SECRET"}',
    "[(b'authorization', b'Bearer SECRET')]",
    "map[Authorization:[Bearer SECRET]]",
    '{"X-Api-Key": ["SECRET"]}',
    "Incorrect API key provided: SECRET.",
    "vllm serve --api-key SECRET",
    'OpenAI(api_key="SECRET")',
    "{ apiKey: 'SECRET' }",
    "export MY_TOKEN=SECRET",
    "POST https://me:SECRET@a.test/v1/chat/completions",
]


def in_unicode_escapes(key):
    return "".join(f"\\u{ord(char):04x}" if place % 3 == 0 else char for place, char in enumerate(key))


def in_pieces(text):
    return [part(text[at : at + 5]) for at in range(0, len(text), 5)]


def error(text):
    return json.dumps({"error": {"message": text}})


# Each takes the text that gives the key away, and the key.
CARRIERS = [
    lambda place, key: f"Error: refused {place}",
    lambda place, key: error(f"refused {place}"),
    lambda place, key: error(error(f"refused {place}")),
    lambda place, key: f"{place}\n" + error("no such user ECHO").replace("ECHO", in_unicode_escapes(key)),
    lambda place, key: f"{place}\n" + error(f"no such user {key}").replace("/", "\\/"),
    lambda place, key: f"{place}\n" + error(f"no route /u/{quote(key, safe='')}"),
    lambda place, key: f"{place}\n" + error(f"{'long ' * 57} {key}"),
    lambda place, key: f"{place}\n" + stream(OPEN, *in_pieces(f'{{"harbour": "{"x" * 50}{key}{"y" * 200}')),
    lambda place, key: (
        f"{place}\n" + json.dumps(whole(call(name=key, id=key), content=f"<tool_call>{key}") | {"model": key})
    ),
    lambda place, key: f"{place}\n" + json.dumps(request(assistant(call(key)), reply(key))),
    lambda place, key: f"{place}\n" + stream(*SOUND).replace('"assistant"}', f'"{key}"'),
]
SECRETS = st.randoms(use_true_random=True).map(
    lambda random: "Q7" + "".join(random.choices(string.ascii_letters + string.digits, k=random.randint(18, 60)))
)


def shown_by_doctor(paste):
    try:
        diagnosis = doctor(paste)
    except InputError as refusal:
        return str(refusal)
    kept = [(vars(each), vars(each.request or each), each.trace.parse) for each in diagnosis.captures]
    return f"{diagnosis.to_json()}{page_of(diagnosis).body}{captures_payload(diagnosis)}{kept}{diagnosis.findings}"


def scraps_of(key, text):
    return [key[at : at + 8] for at in range(len(key) - 7) if key[at : at + 8] in text]


@pytest.mark.parametrize("place", PLACES)
@settings(max_examples=2, derandomize=True)
@given(SECRETS)
def test_a_key_shows_in_no_diagnosis(place, secret):
    has_free_form = not place.startswith("used") and "@" not in place
    key = f"{secret}/b+9" if has_free_form else secret
    for carrier in CARRIERS:
        shown = shown_by_doctor(carrier(place.replace("SECRET", key), key))
        assert (scraps_of(key, shown), in_unicode_escapes(key)[:20].replace("\\", "") in shown.replace("\\", "")) == (
            [],
            False,
        )


def test_the_search_for_scraps_finds_a_key_in_no_known_place():
    assert scraps_of("Q7a1b2c3d4e5f6g7", shown_by_doctor(error("no such user Q7a1b2c3d4e5f6g7")))


@settings(max_examples=5, derandomize=True)
@given(SECRETS)
def test_a_key_shows_in_no_saved_exchange(tmp_path_factory, secret):
    key, path = f"{secret}/b+9", tmp_path_factory.mktemp("saved") / "001.txt"
    for carrier in CARRIERS[3:]:
        Exchange(URL, request(user=key), 200, carrier("", key).encode(), keys=(key,)).save(path)
        assert scraps_of(key, path.read_text() + shown_by_doctor(path)) == []


def test_a_probe_neither_prints_nor_saves_a_key_that_is_echoed_with_escapes(monkeypatch, tmp_path, capsys):
    key = "Q7a1b2/c3d4e5+f6g7h8i9j0"
    monkeypatch.setenv("KEY", key)
    body = error("no A, no B").replace("A", in_unicode_escapes(key), 1).replace("no B", key.replace("/", "\\/"))
    with serving(lambda handler, _: handler.answer(body, 400)) as server:
        arguments = ["--base-url", server.url, "--model", "m", "--key-env", "KEY", "--out", tmp_path]
        _, *printed = command(capsys, "probe", *arguments)
    saved = [json.loads(path.read_text().splitlines()[6])["error"]["message"] for path in tmp_path.glob("*/*")]
    assert (len(saved), scraps_of(key, "".join([*saved, *printed]))) == (16, [])


def test_the_notebook_takes_files_and_a_model_from_papermill(tmp_path):
    key = "Q7a1b2c3d4e5f6g7h8i9j0"
    leak = f"<tool_call>tides<arg_key>harbour</arg_key><arg_value>{key}</arg_value></tool_call>"
    (tmp_path / "capture").write_text(f"x-api-key: {key}\n{json.dumps(whole(content=leak))}")
    parameters = json.dumps({"capture": "capture", "model": "zai-org/GLM-4.7", "replay_on": ["ollama"]})
    run = [sys.executable, "-m", "papermill", bundled("notebooks") / "diagnose.ipynb", "out.ipynb", "-y", parameters]
    subprocess.run(run, cwd=tmp_path, check=True, capture_output=True, env=os.environ | {"IPYTHONDIR": str(tmp_path)})
    saved = (tmp_path / "out.ipynb").read_text()
    assert ("Parsed rightly by ollama" in saved, scraps_of(key, saved)) == (True, [])
