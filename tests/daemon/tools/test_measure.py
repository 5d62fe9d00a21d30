"""`measure`, on fake backends of known speeds."""

import json

from fake_backend import Backend, free_port
from harness import fake, refused, turnout

from turnout.daemon.tools.measuring.proposal import judge
from turnout.daemon.tools.measuring.timing import Timing


def timings(*first_tokens, pace=1.0, tokens=11):
    return [Timing(ms, pace, tokens) for ms in first_tokens]


def test_a_row_moves_only_for_a_gain_above_noise_and_the_routers_cost():
    steady = timings(100, 101, 99, 100)
    assert judge("a", {"a": steady, "b": timings(80, 80, 81, 79)}, 1).target == "b"
    assert judge("a", {"a": steady, "b": timings(80, 80, 81, 79)}, 25).target == "a"
    assert judge("a", {"a": steady, "b": timings(20, 140, 30, 130)}, 1).target == "a"
    assert judge("a", {"a": steady, "b": timings(100, 101, 99, 100, tokens=2)}, 1).target == "a"
    assert judge("a", {"a": timings(100), "b": timings(1)}, 1).target == "a"


def test_it_proposes_the_faster_target_for_each_class(tmp_path, policy):
    lines = [f"{label} {n},{label}" for label in ("code", "prose", "short") for n in range(20)]
    (file := tmp_path / "a.csv").write_text("\n".join(["text,class", *lines]))
    with Backend("big") as big, Backend("small") as small:
        big.first_token_s = lambda body: 0.4 * ("code" not in str(body))
        small.first_token_s = lambda body: 0.4 * ("code" in str(body))
        urls = {"big": big.url, "small": small.url, "off": f"http://127.0.0.1:{free_port()}"}
        rows = {
            "code": {"device": "big"},
            "prose": {"device": "big", "only": True},
            "short": {"device": "big"},
        }
        flags = (
            *fake(),
            *policy(classes=rows, targets={name: {"url": url} for name, url in urls.items()}),
        )
        done = turnout("measure", file, *flags, "--samples", 5)
        proposed = json.loads(done.stdout)["classes"]
        assert "a gain of" in proposed["short"].pop("why")
        assert proposed == rows | {"short": {"device": ["small", "big"]}}
        assert "speed, not quality" in done.stderr and "target off is left out" in done.stderr
        assert len(big.seen) == 1 + 15 and not any(b"prose" in body for _, _, body in small.seen)

        big.first_token_s, small.first_token_s = lambda body: 0, lambda body: 0.2
        assert "Routing gains nothing" in turnout("measure", file, *flags, "--samples", 2).stderr
    assert "no target answered" in refused("measure", file, *flags)
    assert "has a url" in refused("measure", file, *fake())
