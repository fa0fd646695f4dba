"""What counts as a key, how far it reaches, and what only looks like one."""

import base64
import json
import random
import string

import pytest
from helpers import fixture_of, saying
from hypothesis import given, settings
from hypothesis import strategies as st

import workbench as wb
from workbench.corpus.fixture_files import load_fixtures
from workbench.corpus.masking import masked_fixture
from workbench.diagnosis.stream_masking import masked_body
from workbench.redact import Redactor, mask, masked_flags

# Each says that all of SECRET is secret.
PLACES = [
    "Authorization: Bearer SECRET",
    "authorization: SSWS SECRET\nAccept: */*",
    "Authorization: SECRET",
    "Authorization: DeepL-Auth-Key SECRET",
    "curl -H 'Authorization: Bearer SECRET' -d '{}'",
    'curl -H "X-Portkey-Virtual-Key: SECRET" -d x',
    "{'Authorization': 'Token SECRET', 'Accept': 'text'}",
    '"x-api-key": "SECRET"',
    "curl -s -u me:SECRET https://a.test",
    "curl --user 'me:SECRET' https://a.test",
    "MISTRAL_API_KEY=SECRET python run.py",
    "TOKEN=SECRET",
    "- name: DB_PASSWORD\n  value: SECRET",
    "Server=db;Pwd=SECRET;Encrypt=yes",
    "mysql -u root -pSECRET shop",
    "curl -sSu me:SECRET https://a.test",
    "ALTER USER app WITH PASSWORD 'SECRET';",
    "Received API Key = SECRET",
    "export DB_PASSWORD='SECRET'",
    'client = OpenAI(api_key="SECRET", base_url=url)',
    'api_key: str = "SECRET"',
    "aws_secret_access_key = SECRET",
    "X-Amz-Security-Token: SECRET",
    "vllm serve m --api-key SECRET --port 1",
    "vllm serve m --api-key Zmlyc3Qta2V5 SECRET",
    "--hf-token=SECRET",
    "<arg_key>api_key</arg_key><arg_value>SECRET</arg_value>",
    "<parameter=password>\nSECRET\n</parameter>",
    "<arg_value>export TOKEN=SECRET</arg_value></tool_call>",
]
SECRETS = [
    "123|madeUpKey0123456789abcdef",
    "1234abcd5678ef:madeUpSecret0123456789",
    "Zm9vMTIzNDU2Nzg=",
    "QwErTyUiOpAsDfGhJkLzXcVbNmQwErTy",
    "qzjxkvwpfmgbhtndrlsc",
    "x9!t$2^k&7(q)#w,e;r@5~",
    "pä55wört-Ünï-77q",
]


@pytest.mark.parametrize("secret", SECRETS)
@pytest.mark.parametrize("place", PLACES)
def test_the_place_decides_and_nothing_around_it_is_masked(place, secret):
    text = f"{place}\nNo such key SECRET, sorry."
    wanted = text.replace("SECRET", "*" * len(secret)).replace("Zmlyc3Qta2V5", "*" * 12)
    text = text.replace("SECRET", secret)
    assert mask(text) == wanted
    assert json.loads(mask(json.dumps(text))) == wanted
    assert json.loads(json.loads(mask(json.dumps(json.dumps(text))))) == wanted
    assert mask(wanted) == wanted


@pytest.mark.parametrize(
    ("text", "secrets"),
    [
        (
            "Authorization: AWS4-HMAC-SHA256 Credential=AKIAQ7W2E9R4T6Y1U3I5/20270101/us-east-1/bedrock/aws4_request, "
            "SignedHeaders=host;x-amz-date, Signature=5d672d79c15b13162d9279b0855cfba6",
            ["Q7W2E9R4T6Y1U3I5", "5d672d79"],
        ),
        ("GET /?X-Amz-Credential=ASIAQ7W2E9R4T6Y1U3I5%2F1&X-Amz-Signature=5d672d79c15b1316&a=1", ["Q7W2E9", "5d672d"]),
        ("The user AKIAQ7W2E9R4T6Y1U3I5 may not invoke this model.", ["Q7W2E9R4T6Y1U3I5"]),
        ('Authorization: Digest username="me", nonce="dcd98b7102dd", response="6629fae49393a053"', ["6629fae4"]),
        ("curl https://a.test -u k7Qw92LmZx01:", ["k7Qw92"]),
        ("Cookie: theme=dark; session=k7Qw92LmZx01; b=c", ["k7Qw92"]),
        ("postgres://me:p@ss9word@db.test/x", ["p@ss", "9word"]),
        ('PASSWORD="correct horse battery"', ["correct", "battery"]),
        ("TOKEN=swordfish --api-key mysecretword", ["swordfish", "mysecretword"]),
        ("DB_PASS=hunter2 OPENAI_KEY=abcdefghij\nAuthorization: myownsecretword", ["hunter", "abcd", "myown"]),
        ("Authorization: my-own-2024\napi_key: my_own_2025\nGET /?key=my-own-words", ["2024", "2025", "words"]),
        ("I use sk-my-proxy-master-key-2024.", ["proxy"]),
        ("db:\n  password: correct horse battery9\n  passphrase: blue.otter.piano", ["horse", "otter"]),
        ('{"password": " Sp4ceLead77", "secret": "<Xq81!pLz>", "api_key": "!@#$%^&"}', ["Lead", "Xq81", "@#$"]),
        ("OPENAI_API_KEY_2=k7Qw92LmZx01aa https://p9Rt33YyUu77Qq12Ws@a.test", ["k7Qw", "p9Rt"]),
        (
            "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkq\nhkiG9w0BAQEFAASC\n-----END PRIVATE KEY-----",
            ["MIIE", "AASC"],
        ),
        ({"properties": {"api_key": {"type": "string", "default": "k7Qw92LmZx01"}}}, ["k7Qw92"]),
        ('{"api_keys": ["k7Qw92LmZx01", "p9Rt33YyUu77"]}', ["k7Qw", "p9Rt"]),
        ('"api_key": {"type": "string", "default": "k7Qw92Lm', ["k7Qw"]),
        ('ENV HF_TOKEN k7Qw92LmZx01\nrun(["vllm", "--api-key", "p9Rt33YyUu77"])', ["k7Qw", "p9Rt"]),
        ("password: >-\n  k7Qw92LmZx01\nDB_PASSWORD=${PW:-p9Rt33YyUu77}", ["k7Qw", "p9Rt"]),
        ('{"password": 48151623, "secret": "Pass.Word2024"}\npassword: Sunshine', ["4815", "Word", "shine"]),
        ([{"name": "X-Api-Key", "value": "k7Qw92LmZx01"}], ["k7Qw92"]),
    ],
)
def test_keys_with_parts(text, secrets):
    assert [secret for secret in secrets if secret in str(mask(text))] == []


def test_keys_of_makers_are_known_by_their_prefix():
    dice = random.Random(0)
    for prefix, letters, size in [
        ("hf_", string.ascii_letters, 34),
        ("fw_", string.ascii_letters + string.digits, 24),
        ("sk-", string.hexdigits[:16], 32),
        ("AIza", string.ascii_letters + string.digits + "_-", 35),
        ("sk-ant-api03-", string.ascii_letters + string.digits + "_-", 95),
    ]:
        keys = ["".join(dice.choices(letters, k=size)) for _ in range(500)]
        assert [key for key in keys if key in mask(f"I used {prefix}{key} there.")] == []


@pytest.mark.parametrize(
    "text",
    [
        "fw_rule_create_ipv4_allow hf_searchModelsByTask sk_learn_fit_model_v2 sk-learn-tutorial-2024",
        '{"name": "hf_searchModelsByTaskAndLibraryNameV2"} <tool_call>hf_searchModelsByTaskAndLibraryNameV2',
        "<tool_call>get_api_key<arg_key>service</arg_key><arg_value>mail_v2</arg_value>",
        "<function=get_api_key>\n<parameter=service>\nmail2\n</parameter>",
        "<|tool_call_begin|>functions.refresh_token:0<|tool_call_argument_begin|>{}",
        'api_key = os.environ["OPENAI_API_KEY"]; OpenAI(api_key=api_key, token=self.config.token_v2)',
        "def login(password: str, api_key: Optional[str] = None, token=None):",
        'headers = {"Authorization": f"Bearer {self._get_token()}", "x-api-key": f"{key}"}',
        'SENSITIVE = ("authorization", "x-api-key", "proxy-authorization"); ENV_API_KEY = "MY_API_KEY"',
        'secret = base64.b64decode(secret[6:]); text = "<IMG_TOKEN>" * count + "x"',
        'curl -H "Authorization: Bearer $OPENAI_API_KEY" -u "$USER:$PASSWORD" https://a.test',
        "export TOKEN=$(cat token.txt) API_KEY=<your-key> HF_TOKEN=${HF_TOKEN}",
        'MAX_TOKENS=4096 EOS_TOKEN="</s>" PRIMARY_KEY = "user_id_2" SORT_KEY=created_at',
        '{"token": "Hello", "next_page_token": "CAESBk1hZGVVcDEy", "key": "a1b2c3d4e5f6"}',
        '{"required": ["api_key", "region_v2"], "api_key": {"type": "string"}}',
        '{"content": "Enter your password:", "role": "assistant"}',
        'input("Password: ") + "x"',
        "The bearer token goes in the Authorization header. Pass --api-key to set it.",
        "if token == expected_token_2: key = keys[0]",
        "const API_KEY=process.env.API_KEY; password = sha256(x); private_key: Ed25519PrivateKey",
        '<label for="password">Password</label>',
        "aws s3api get-object --key reports/2026/q3.csv --private-key ~/.ssh/id_ed25519",
        "permissions:\n  id-token: write\npassword: !vault |\nsecret: str\napi_key: The key of the API.",
        'authorization: Optional[str] = None; api_key = (\n; headers["Authorization"] = "Basic " + pair',
        '{"expect":["Password: ",30,"TOKEN=",null,"x"]}',
        "git checkout sk-fix-login-redirect-2026",
        "git push -u origin main:main; docker run -u 1000:1000 image",
    ],
)
def test_names_and_code_pass_unchanged(text):
    assert (mask(text), mask(json.dumps(text))) == (text, json.dumps(text))


def test_no_shipped_fixture_is_changed(public):
    fixtures = [*load_fixtures(), *public.values()]
    assert [fixture.id for fixture in fixtures if masked_fixture(fixture) is not fixture] == []


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("--api-key Zm9vMTIzNDU2Nzg= --seed 1", "--api-key *** --seed 1"),
        ("--api-key=Zm9vMTIzNDU2Nzg=", "--api-key=***"),
        ("--api-key first -Xs3cond A=B -np 2", "--api-key *** *** *** -np 2"),
        ("OLLAMA_API_KEY=abc OLLAMA_DEBUG=1", "OLLAMA_API_KEY=*** OLLAMA_DEBUG=1"),
        ('--extra {"api_key":"k7Qw"}', '--extra {"api_key":"****"}'),
        ("--api-key-file keys.txt --eos-token </s> --max-tokens 9", None),
    ],
)
def test_flags(given, kept):
    assert " ".join(masked_flags(given.split())) == (kept or given)


TEXTS = st.lists(st.sampled_from(["api_key", "TOKEN=", "password", *"\"'\\:=,{}[] \n<>é😀", "k7Qw92Lm", "Bearer "]))


@settings(max_examples=300)
@given(st.dictionaries(st.sampled_from(["text", "secret"]), TEXTS.map("".join), max_size=3))
def test_json_stays_json_and_text_keeps_its_length(value):
    text = json.dumps(value)
    assert (len(mask(text)), type(json.loads(mask(text)))) == (len(text), dict)


def login(password, kind="string"):
    """The output, and its tool."""
    text = password if kind == "string" else json.dumps(password)
    raw = f"<tool_call>login<arg_key>password</arg_key><arg_value>{text}</arg_value></tool_call>"
    return raw, [
        {"type": "function", "function": {"name": "login", "parameters": {"properties": {"password": {"type": kind}}}}}
    ]


PASSWORDS = [
    *((text, "string") for text in (*SECRETS, "48291736", "1234.5678", "tool_call", "login99", "a1\\/b2c3d4")),
    ("Nu11<tool_call>Pq8", "string"),
    ('say "k7Qw92Lm" twice 🫠', "string"),
    (1234567890123, "integer"),
    ([1, 2, 3, 4], "array"),
]
DAMAGE = {
    "none": lambda value: value,
    "one character": lambda value: f"{value}"[:3] + "§" + f"{value}"[4:],
    "case": lambda value: f"{value}".swapcase(),
    "marker": lambda value: f"{value}</arg_value>",
    "type": lambda value: json.loads(value) if f"{value}"[0] == "4" else [value],
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(("password", "kind"), PASSWORDS)
def test_masking_changes_no_verdict_and_the_fixture_stays_sound(password, kind, damage, monkeypatch):
    raw, tools = login(password, kind)
    engine = wb.engine(saying({"name": "login", "arguments": {"password": DAMAGE[damage](password)}}))
    masked = engine.replay(fixture_of(raw, tools=tools), strategies=["one"])
    monkeypatch.setattr("workbench.runs.replay.masked_case", lambda case: case)
    plain = engine.replay(fixture_of(raw, tools=tools), strategies=["one"])
    assert (masked.status, masked.harm, bool(masked.findings)) == (plain.status, plain.harm, bool(plain.findings))
    if damage in ("none", "marker"):
        assert [found.kind for found in masked.findings] == [found.kind for found in plain.findings]
    assert fixture_of(masked.fixture.raw, tools=tools).right == masked.fixture.right
    assert (masked.fixture.raw == raw) == (kind == "array")


def test_any_number_of_keys_is_masked():
    dice = random.Random(0)
    keys = [dice.randbytes(12).hex() for _ in range(300)]
    raw, tools = login("\n".join(f"S{number}_API_KEY={key}" for number, key in enumerate(keys)))
    assert [key for key in keys if key in masked_fixture(fixture_of(raw, tools=tools)).raw] == []


def test_a_private_key_is_masked_over_all_its_lines_as_it_streams():
    lines = [base64.b64encode(random.Random(number).randbytes(48)).decode() for number in range(25)]
    text = "\n".join(["-----BEGIN PRIVATE KEY-----", *lines, "-----END PRIVATE KEY-----"])
    arguments = json.dumps({"text": text, "more": "So far. " * 40})
    body = frames(*({"delta": {"arguments": arguments[at : at + 3]}} for at in range(0, len(arguments), 3)))
    masked = joined(masked_body(body, Redactor()), lambda choice: choice["delta"]["arguments"])
    assert json.loads(masked)["text"].split("\n")[1:-1] == ["*" * 64] * 25


@pytest.mark.parametrize("size", range(1, 16))
def test_a_stream_stays_json_wherever_a_keys_place_is_cut(size):
    text = json.dumps({"password": "k7Qw92LmZx01", "command": 'curl -H "Authorization: Bearer p9Rt33YyUu77"', "n": 5})
    deltas = [{"delta": {"arguments": text[at : at + size]}, "index": 0} for at in range(0, len(text), size)]
    for body in (frames(*deltas), frames(*deltas).replace(b'": {', b'":{').replace(b'}, "', b'},"')):
        assert joined(masked_body(body, Redactor()), lambda choice: choice["delta"]["arguments"]) == mask(text)


@pytest.mark.parametrize("end", ["\n\n", "\r\n\r\n", "\r\r", "\n"])
def test_frames_may_end_in_any_way(end):
    body = frames(*({"delta": {"content": char}} for char in "TOKEN=k7Qw92Lm.")).replace(b"\n\n", end.encode())
    assert masked_body(body, Redactor()).count('"*"') == 8


def frames(*deltas):
    return "".join(f"data: {json.dumps({'id': 'c', 'choices': [delta]})}\n\n" for delta in deltas).encode()


def joined(body, get):
    return "".join(get(json.loads(line[5:])["choices"][0]) for line in body.split("\n") if line)


@pytest.mark.parametrize("size", [1, 2, 5, 11])
@pytest.mark.parametrize("known", [True, False])
def test_a_stream_is_masked_as_its_whole_text_is(size, known):
    secret = "".join(random.Random(size).choices(string.ascii_letters + string.digits, k=400))
    text = f"{'So far. ' * 40}{'Yours is ' if known else 'TOKEN='}{secret} and hf_searchModelsByTask is hf_x"
    pieces = [text[at : at + size] for at in range(0, len(text), size)]
    deltas = []
    for piece in pieces:
        entry = {"token": piece, "bytes": list(piece.encode()), "top_logprobs": [{"token": piece}]}
        deltas.append({"index": 0, "delta": {"anything": piece}, "logprobs": {"content": [entry]}})
        deltas.append({"index": 1, "delta": {"anything": ""}})
    body = masked_body(frames(*deltas), Redactor(keys=[secret] if known else []))
    wanted = text.replace(secret, "*" * 400)
    assert joined(body, lambda choice: choice["delta"]["anything"]) == wanted

    def spelled(choice):
        entries = choice.get("logprobs", {}).get("content", ())
        return "".join(bytes(entry["bytes"]).decode() if "bytes" in entry else entry["token"] for entry in entries)

    assert joined(body, spelled) == wanted
