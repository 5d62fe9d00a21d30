"""Made-up secrets in the places where they turn up. Each is generated when it is needed."""

import base64
import json
import random
import re
import string
import subprocess
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

rng = random.Random(0)
BASE62 = string.ascii_letters + string.digits
URL_SAFE, HEX, UPPER = BASE62 + "-_", "0123456789abcdef", string.ascii_uppercase + "234567"
WORDS = "otter Lantern granite velvet Comet thistle Nimbus walnut ember Quartz meadow Pilot".split()  # noqa: SIM905


class Sample(NamedTuple):
    kind: str
    suffix: str
    """Of the file that would hold it, which detect-secrets takes into account."""
    text: str
    secret: str


def chars(count: int, alphabet: str = BASE62) -> str:
    return "".join(rng.choices(alphabet, k=count))


def b64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def jwt() -> str:
    claims = ({"alg": "HS256", "typ": "JWT"}, {"sub": chars(8), "exp": rng.getrandbits(31)})
    parts = [*(json.dumps(part).encode() for part in claims), rng.randbytes(32)]
    return ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)


TOKENS: list[Callable[[], str]] = [
    lambda: "sk-" + chars(48),
    lambda: "sk-proj-" + chars(156, URL_SAFE),
    lambda: "sk-ant-api03-" + chars(93, URL_SAFE) + "AA",
    lambda: "sk-or-v1-" + chars(64, HEX),
    lambda: "AIza" + chars(35, URL_SAFE),
    lambda: "AKIA" + chars(16, UPPER),
    lambda: "ghp_" + chars(36),
    lambda: f"github_pat_{chars(22)}_{chars(59)}",
    lambda: "glpat-" + chars(20, URL_SAFE),
    lambda: "hf_" + chars(34, string.ascii_letters),
    lambda: f"xoxb-{chars(12, string.digits)}-{chars(13, string.digits)}-{chars(24)}",
    lambda: "sk_live_" + chars(99),
    lambda: f"SG.{chars(22, URL_SAFE)}.{chars(43, URL_SAFE)}",
    lambda: "npm_" + chars(36),
    lambda: "pypi-AgEIcHlwaS5vcmc" + chars(150, URL_SAFE),
    lambda: "gsk_" + chars(52),
    lambda: "dop_v1_" + chars(64, HEX),
    lambda: f"{chars(10, string.digits)}:AA{chars(33, URL_SAFE)}",
    lambda: f"MT{chars(24)}.G{chars(5, URL_SAFE)}.{chars(38, URL_SAFE)}",  # Discord
    lambda: f"pat{chars(14)}.{chars(64, HEX)}",  # Airtable
    jwt,
]
KEYS: list[Callable[[], str]] = [
    lambda: chars(32, HEX),
    lambda: chars(64, HEX),
    lambda: chars(20),
    lambda: chars(40),
    lambda: chars(37, URL_SAFE),
    lambda: b64(rng.randbytes(30)),
    lambda: b64(rng.randbytes(64)),
    lambda: str(uuid.UUID(bytes=rng.randbytes(16), version=4)),
]
PASSWORDS: list[Callable[[], str]] = [
    lambda: chars(10),
    lambda: chars(24),
    lambda: chars(14, BASE62 + "!*-_.~"),
    lambda: chars(18, BASE62 + "!#%^*+"),
    lambda: f"{rng.choice(WORDS)}{rng.randrange(1950, 2030)}{rng.choice('!*')}",
    lambda: "".join(rng.sample(WORDS, 2)) + str(rng.randrange(100)),
    lambda: rng.choice(WORDS).translate(str.maketrans("aeiot", "43107")) + "_prod",
    lambda: "-".join(rng.sample(WORDS, 4)).lower(),
]

# Each place is a file's suffix, and its text with § for the secret.
TOKEN_PLACES = [
    ("env", "NODE_ENV=production\nSERVICE=§\nPORT=3000"),
    ("txt", "I get a 401 with § but it worked yesterday."),
    ("py", 'client = Client("§", timeout=30)'),
    ("log", "2031-03-04T10:00:01Z WARN rejected credential [§] from 10.0.0.7"),
    ("json", '{"integrations": [{"value": "§", "enabled": true}]}'),
    ("sh", "echo § | tool login --stdin"),
    ("diff", "@@ -1,2 +1,2 @@\n-const t = '§'\n+const t = process.env.T"),
]
KEY_PLACES = [
    ("env", "DEBUG=0\nMAPS_API_KEY=§"),
    ("env", "NEXTAUTH_SECRET='§'"),
    ("ini", "[default]\nregion = eu-west-1\naws_secret_access_key = §"),
    ("yml", "production:\n  secret_key_base: §"),
    ("go", 'cfg := Config{\n\tAccessToken: "§",\n}'),
    ("go", 'apiKey := "§"'),
    ("java", 'private static final String CLIENT_SECRET = "§";'),
    ("rs", 'const SIGNING_KEY: &str = "§";'),
    ("rb", "Client.new(:api_token => '§')"),
    ("php", "define('AUTH_KEY', '§');"),
    ("py", 'os.environ["WEATHER_KEY"] = "§"'),
    ("js", "fetch(url, { headers: { 'x-api-key': '§' } })"),
    ("js", "const key = process.env.API_KEY || '§';"),
    ("tf", 'provider "cloud" {\n  token    = "§"\n}'),
    ("npmrc", "//registry.example/:_authToken=§"),
    ("txt", "DefaultEndpointsProtocol=https;AccountName=logs;AccountKey=§;EndpointSuffix=example"),
    ("Dockerfile", "FROM scratch\nENV LICENSE_TOKEN §"),
    ("sh", "deploy --region eu --api-key § --yes"),
    ("ps1", '$env:SERVICE_TOKEN = "§"'),
    ("xml", '<add key="ApiKey" value="§" />'),
    ("plist", "<key>APIKey</key>\n<string>§</string>"),
    ("json", '{"name": "API_KEY", "value": "§"}'),
    ("md", "| API key | § |"),
    ("md", "**API key:** `§`"),
    ("mk", "AUTH_TOKEN ?= §"),
    ("sh", "tracker login §"),
    ("env", "GH_PAT=§"),
]
BEARER_PLACES = [
    ("http", "GET /v1/me HTTP/1.1\nHost: api.example\nAuthorization: Bearer §"),
    ("py", 'headers = {"Authorization": "Bearer §"}'),
    ("log", "> authorization: bearer §\n> accept: */*"),
    ("sh", 'curl -H "Authorization: Token §" https://api.example/items'),
    ("sh", 'curl -H "X-Auth-Token: §" https://api.example/items'),
]
URL_PLACES = [
    ("env", "DATABASE_URL=postgresql://billing:§@db.example:5432/billing?sslmode=require"),
    ("js", 'mongoose.connect("mongodb+srv://reader:§@cluster.example/shop")'),
    ("yml", "broker: amqps://worker:§@10.2.0.4/jobs"),
    ("txt", "origin\thttps://deploy:§@git.example/team/app.git (fetch)"),
    ("log", "OperationalError: could not connect to mysql+pymysql://root:§@localhost/app"),
    ("go", 'sql.Open("mysql", "shop:§@tcp(127.0.0.1:3306)/shop")'),
]
PASSWORD_PLACES = [
    ("env", "MAIL_USER=ops\nMAIL_PASSWORD=§\nMAIL_PORT=587"),
    ("yml", "services:\n  db:\n    environment:\n      MYSQL_ROOT_PASSWORD: §"),
    ("yml", 'ansible_become_pass: "§"'),
    ("properties", "jdbc.user=shop\njdbc.password=§"),
    ("toml", '[smtp]\npassword = "§"'),
    ("json", '{\n  "user": "ops",\n  "passwd": "§"\n}'),
    ("py", 'psycopg.connect(host="db", user="etl", password="§")'),
    ("php", "$db_pass = '§';"),
    ("cs", 'var text = "Server=sql;User Id=sa;Pwd=§;Encrypt=True";'),
    ("xml", "<server>\n  <id>releases</id>\n  <password>§</password>\n</server>"),
    ("sql", "CREATE ROLE report LOGIN PASSWORD '§';"),
    ("sh", "docker run -e REDIS_PASSWORD=§ cache"),
    ("sh", "registry login --username ci --password '§'"),
    ("conf", "port 6379\nrequirepass §"),
    ("netrc", "machine files.example login ops password §"),
    ("txt", 'the database password is "§"'),
    ("txt", "Passwort: §"),
    ("java", 'DriverManager.getConnection(url, "app", "§")'),
    ("sh", "docker login -u ci -p § registry.example"),
    ("sh", 'echo "app:§" | chpasswd'),
    ("sh", "DB_PASSWORD=${DB_PASSWORD:-§}"),
    ("ps1", 'ConvertTo-SecureString "§" -AsPlainText'),
    ("py", 'os.getenv("PASSWORD", "§")'),
    ("conf", "bindpw §"),
    ("pgpass", "db.example:5432:shop:reader:§"),
]
KEY_COMMANDS = [
    "openssl genpkey -quiet -algorithm RSA -out key",
    "openssl genpkey -algorithm ED25519 -out key",
    "openssl ecparam -name prime256v1 -genkey -noout -out key",
    "openssl genrsa -traditional -aes128 -passout pass:made-up -out key",
]


def private_keys() -> Iterator[Sample]:
    for command in KEY_COMMANDS * 5:
        with tempfile.TemporaryDirectory() as folder:
            subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
            pem = Path(folder, "key").read_text()
        lines = pem.splitlines()
        body = "\n".join(line for line in lines if "-" not in line and ":" not in line)
        for suffix, text in [
            ("pem", pem),
            ("json", json.dumps({"type": "service_account", "private_key": pem}, indent=2)),
            ("yml", "tls:\n  key: |\n" + "".join(f"    {line}\n" for line in lines)),
            ("js", "const pem =\n" + " +\n".join(f'  "{line}\\n"' for line in lines)),
            ("diff", "".join(f"-{line}\n" for line in lines)),
        ]:
            yield Sample("Private keys", suffix, text, body)


BLANK = re.compile(
    r"(?i)(<)?\byour(?(1)[-_ ]|[-_])(?:[a-z]+(?(1)[-_ ]|[-_])){0,3}?"
    r"(?:api_?key|key|token|secret|(password))(?:[-_]here)?\b(?(1)>)(?![-<])"
)


def in_blanks(texts: Iterable[tuple[str, str]]) -> Iterator[Sample]:
    """Other people's examples, with a secret where each says `your-api-key` or the like.

    `texts` are suffixes and contents. A line that several of them share is used once.
    """
    seen = set()
    for suffix, text in texts:
        for blank in BLANK.finditer(text):
            before = text[max(blank.start() - 200, 0) : blank.start()]
            after = text[blank.end() : blank.end() + 200].partition("\n")[0]
            if (line := before.rpartition("\n")[2].strip() + after.strip()) not in seen:
                seen.add(line)
                secret = rng.choice(PASSWORDS if blank[2] else KEYS)()
                yield Sample("In others' examples", suffix, f"{before}{secret}{after}\n", secret)


def samples() -> Iterator[Sample]:
    for kind, makers, places in [
        ("Providers' tokens", TOKENS, TOKEN_PLACES),
        ("Keys, by their names", KEYS, KEY_PLACES),
        ("Tokens in headers", KEYS, BEARER_PLACES),
        ("Passwords in addresses", PASSWORDS, URL_PLACES),
        ("Other passwords", PASSWORDS, PASSWORD_PLACES),
    ]:
        for make in makers * 3:
            for suffix, place in places:
                secret = make()
                yield Sample(kind, suffix, place.replace("§", secret) + "\n", secret)
    yield from private_keys()
