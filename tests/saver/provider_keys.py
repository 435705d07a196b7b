"""Random keys in the form of each provider's, and random base64, for tests and for benchmarks/false_alarms.py."""

import string
from base64 import b64encode, urlsafe_b64encode
from uuid import UUID

LETTERS = string.ascii_letters
ALNUM = LETTERS + string.digits
URL_SAFE = ALNUM + "-_"
BASE64 = ALNUM + "+/"
HEX = "0123456789abcdef"


def random_keys(rng):
    """By provider: the text that must stand before a key, and a key."""

    def some(alphabet, length):
        return "".join(rng.choices(alphabet, k=length))

    digits = string.digits
    bare = {
        "OpenAI, early": f"sk-{some(ALNUM, 48)}",
        "OpenAI, project": f"sk-proj-{some(URL_SAFE, 156)}",
        "OpenAI, service": f"sk-svcacct-{some(URL_SAFE, 156)}",
        "Anthropic": f"sk-ant-api03-{some(URL_SAFE, 93)}AA",
        "OpenRouter": f"sk-or-v1-{some(HEX, 64)}",
        "DeepSeek": f"sk-{some(HEX, 32)}",
        "Langfuse": f"sk-lf-{UUID(int=rng.getrandbits(128), version=4)}",
        "LiteLLM": f"sk-{some(URL_SAFE, 22)}",
        "Stripe": f"sk_live_{some(ALNUM, 99)}",
        "Groq": f"gsk_{some(ALNUM, 52)}",
        "xAI": f"xai-{some(ALNUM, 80)}",
        "Hugging Face": f"hf_{some(LETTERS, 34)}",
        "LangSmith": f"lsv2_pt_{some(HEX, 32)}_{some(HEX, 10)}",
        "AWS key id": f"AKIA{some(string.ascii_uppercase + '234567', 16)}",
        "Google key": f"AIzaSy{some(URL_SAFE, 33)}",
        "Google token": f"ya29.a0{some(URL_SAFE, 210)}",
        "GitHub": f"ghp_{some(ALNUM, 36)}",
        "GitHub, fine-grained": f"github_pat_{some(ALNUM, 22)}_{some(ALNUM, 59)}",
        "GitLab": f"glpat-{some(URL_SAFE, 20)}",
        "Slack, bot": f"xoxb-{some(digits, 12)}-{some(digits, 13)}-{some(ALNUM, 24)}",
        "Slack, app": f"xapp-1-A{some(digits, 10)}-{some(digits, 13)}-{some(HEX, 64)}",
        "JSON Web Token": f"eyJ{some(URL_SAFE, 33)}.eyJ{some(URL_SAFE, 80)}.{some(URL_SAFE, 43)}",
        "PEM": f"-----BEGIN {'PRIVATE'} KEY-----\n{some(BASE64, 64)}\n-----END {'PRIVATE'} KEY-----",
    }
    return {name: ("", key) for name, key in bare.items()} | {
        "AWS secret": ("aws_secret_access_key = ", some(BASE64, 40)),
        "AWS session": ("AWS_SESSION_TOKEN=", some(BASE64, 400)),
        "Azure storage": ("AccountKey=", some(BASE64, 86) + "=="),
    }


def random_blob(rng, size, *, url_safe):
    return (urlsafe_b64encode if url_safe else b64encode)(rng.randbytes(size)).decode()
