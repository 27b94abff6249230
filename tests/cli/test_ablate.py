import json
from pathlib import Path


def test_ablate_reports_runs_and_reuses_them(cli, text_file):
    flags = [
        "ablate",
        "--variants",
        "baseline,bpe",
        "--steps",
        1,
        "--text",
        text_file,
        "--out",
        "s",
    ]
    text_file.write_text("".join(f"{i * i} " for i in range(1000)))
    runs = json.loads(cli(*flags, "--seeds", 1, "--json").out)["runs"]
    assert [(run["variant"], run["seed"]) for run in runs] == [("baseline", 0), ("bpe", 0)]
    assert all(run[key] > 0 for run in runs for key in ("loss", "perplexity", "bits_per_char"))

    more = cli(*flags, "--seeds", 2)
    assert more.err.count("already finished") == 2
    byte_pair_row = next(line for line in more.out.splitlines() if line.startswith("bpe"))
    assert byte_pair_row.split()[1:3] == ["-", "-"]
    assert Path("s/seeds.png").read_bytes().startswith(b"\x89PNG")


def test_an_unknown_variant_is_refused_with_the_choices(cli, text_file):
    assert "no-positions" in cli("ablate", "--variants", "baseline,nopos", status=1).err
