"""Folders of many small text files, and cuts in large ones, against the rows that were written."""

import csv
import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mapfit
from mapfit.data import dialect, sources
from tests import samples

COUNT = 120
ROWS = 24
ODD = 37
"""A file that the driver does not inspect."""


def part(number):
    rng = np.random.default_rng(number)
    frame = pd.DataFrame(rng.normal(size=(ROWS, 2)).round(4), columns=["a", "y"])
    return frame.assign(word=rng.choice(["red", "dark, blue"], ROWS))[["a", "word", "y"]]


def quoted(frame, **options):
    return frame.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, **options)


def write(spell=quoted, odd=None):
    for number in range(COUNT):
        samples.put(f"data/{number:03}", (odd if odd and number == ODD else spell)(part(number)))


def assert_read_as(frame, **options):
    """The files give the rows of this frame, in its order."""
    found = []
    for data in (mapfit.read("data", label="y", **options), mapfit.read(frame, label="y")):
        with mapfit.job(data, task="regress", n_shards=3) as job:
            blocks = [block for shard in job.shards for block in shard]
            found.append(np.vstack([np.c_[samples.dense(b.X), b.y] for b in blocks]))
    np.testing.assert_allclose(*found, rtol=1e-12)


def everything():
    return pd.concat(map(part, range(COUNT)), ignore_index=True)


SPELLINGS = {
    "quoted header": (quoted, {}),
    "no last line break": (lambda frame: quoted(frame).rstrip(), {}),
    "Windows": (lambda frame: "\ufeff" + quoted(frame, lineterminator="\r\n"), {}),
    "decimal commas": (lambda frame: frame.to_csv(index=False, sep=";", decimal=","), {}),
    "gzip": (lambda frame: gzip.compress(quoted(frame).encode()), {}),
    "no header": (lambda frame: quoted(frame, header=False), {"columns": ["a", "word", "y"]}),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_few_files_are_inspected_and_all_are_read(spelling, cli):
    spell, options = SPELLINGS[spelling]
    write(spell)
    dialect.sniff.cache_clear()
    opened = mapfit.read("data", **options).open()
    assert dialect.sniff.cache_info().misses <= 2 and len(opened) < COUNT / 4
    assert f"data/{ODD:03}" not in "".join(
        source.name for source in opened if isinstance(source, sources.TextSource)
    )
    assert_read_as(everything(), **options)


ODD_ONES = {
    "other order": lambda frame: quoted(frame[["y", "word", "a"]]),
    "other delimiter": lambda frame: quoted(frame, sep="\t"),
    "title": lambda frame: "Monthly report\n" + quoted(frame),
    "Parquet": lambda frame: frame.to_parquet(index=False),
    "gzip": lambda frame: gzip.compress(quoted(frame).encode()),
    "blank lines": lambda frame: quoted(frame) + "\n,,\n\n",
}


@pytest.mark.parametrize("odd", ODD_ONES)
def test_a_file_that_differs_is_read_in_its_own_way(odd, cli):
    write(odd=ODD_ONES[odd])
    assert_read_as(everything())


def test_a_header_among_files_that_have_none_is_no_row(cli):
    write(SPELLINGS["no header"][0], odd=quoted)
    assert_read_as(everything(), columns=["a", "word", "y"])


def test_a_file_with_other_escapes_keeps_its_words(cli):
    word = 'a "b", c'
    write(odd=lambda frame: quoted(frame.assign(word=word), doublequote=False, escapechar="\\"))
    frame = everything()
    frame.loc[ROWS * ODD : ROWS * (ODD + 1) - 1, "word"] = word
    assert_read_as(frame)


@pytest.mark.parametrize("odd", [None, ODD_ONES["blank lines"]])
def test_each_file_keeps_the_value_of_its_folder(odd, cli):
    for number in range(COUNT):
        spell = odd if odd and number == ODD else quoted
        samples.put(f"data/day={number:03}/part", spell(part(number)))
    assert_read_as(everything().assign(day=np.repeat(range(COUNT), ROWS)))


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ('"1,5",2020-01-02,1', "decimal mark"),
        ("1.5,01/25/2020,1", "01/25/2020"),
        ("1.5,1", "2 fields"),
        ('1.5,25/01/2020,"1', "not a finite number"),
    ],
)
def test_a_value_that_does_not_fit_the_other_files_is_refused_by_its_line(row, cause, cli):
    for number in range(COUNT):
        last = row if number == ODD else "2.5,03/02/2020,2"
        samples.put(f"data/{number:03}", f'"a","day","y"\n0.5,25/01/2020,{number}\n{last}\n')
    refusal = cli("train", "linear", "data", "--model", "m").refusal
    assert f"{ODD:03}, line 3" in refusal and cause in refusal


def test_an_extra_column_in_one_file_is_refused(cli):
    write(odd=lambda frame: quoted(frame.assign(extra=1)))
    assert "column 'extra'" in cli("train", "linear", "data", "--model", "m").refusal


def test_predictions_and_shards_hold_every_row(cli):
    write()
    cli("shard", "data", "--output", "parts")
    assert cli("train", "linear", "parts", "--model", "m", "--json").json["rows"] == ROWS * COUNT
    printed = cli("predict", "m", "data").out.split()[1:]
    np.testing.assert_allclose(np.array(printed, float), mapfit.load("m").predict(everything()))


@pytest.mark.parametrize("odd", [None, ODD_ONES["blank lines"]])
def test_a_model_remembers_each_file_as_if_it_were_read_alone(odd, cli, monkeypatch):
    write(odd=odd)
    cli("train", "linear", "data", "--model", "joined")
    monkeypatch.setattr(sources, "MOST_INSPECTED", COUNT)
    cli("train", "linear", "data", "--model", "alone")
    joined, alone = (mapfit.load(name).model_.provenance.files for name in ("joined", "alone"))
    assert len(alone) == COUNT
    np.testing.assert_array_equal(joined, alone)


def test_many_files_become_few_blocks(cli):
    write()
    with mapfit.job(mapfit.read("data"), n_shards=1) as job:
        assert len(list(job.shards[0])) < COUNT / 4


NOTES = {
    "none": lambda row: "plain",
    "rare": lambda row: "two\nlines" if row % 1999 == 0 else "plain",
    "ending in a line break": lambda row: 'a\n"b",\n' * 5,
    "like rows": lambda row: "1,x,2\n" * 20 + "3,x,4",
    "long prose": lambda row: "words, and more\n" * 9000 if row % 1500 == 0 else "plain",
}


@pytest.mark.parametrize("note", NOTES)
def test_cuts_in_a_large_file_fall_between_records(note, cli):
    rows = np.arange(12_000)
    frame = pd.DataFrame({"a": np.sin(rows), "note": map(NOTES[note], rows), "y": np.cos(rows)})
    frame[1:].to_csv("data", index=False)
    assert_read_as(frame[1:].drop(columns="note"), ignore="note", quote='"')


def test_a_cell_that_cannot_be_told_from_rows_is_refused_and_not_split(cli):
    rows = "".join(f"{row},x,{row % 7}\n" for row in range(40_000))
    Path("data").write_text(f'a,note,y\n{rows}1,"\n{rows * 3}",2\n{rows}')
    outcome = cli("train", "linear", "data", "--ignore", "note", "--shards", 2, "--model", "m")
    assert "line 40002" in outcome.refusal and "save the data as Parquet" in outcome.refusal
