import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from minga.apps.signing import SigningKey, is_signed
from minga.protocol import names
from minga.protocol.command_line import join_arguments
from minga.protocol.xmltext import escape, parse


def split_as_the_client_does(line):
    """A quoted word runs to the next such quote, and is never empty."""
    words = re.findall(r"""'(.[^']*)'|"(.[^"]*)"|(\S+)""", line, re.ASCII)
    return ["".join(word) for word in words]


@given(st.lists(st.text("ab '\"\\$>é<&\n", max_size=5), max_size=5))
def test_arguments_arrive_exactly_or_are_refused(arguments):
    try:
        line = join_arguments(arguments)
    except ValueError as error:
        assert "put it in a file" in str(error)
    else:
        assert split_as_the_client_does(line) == arguments


def test_too_many_arguments_are_refused():
    with pytest.raises(ValueError, match="at most 90"):
        join_arguments(["x"] * 91)


@given(st.text(), st.integers(8, 40))
def test_text_in_a_reply_stays_text_and_fits_its_buffer(value, limit):
    escaped = escape(value, limit)
    assert len(escaped.encode()) <= limit
    assert "&#" not in escaped
    assert len(parse(f"<a>{escaped}</a>".encode())) == 0


@given(st.text(), st.integers(1, 10**15), st.integers(0, 99), st.integers(0, 99))
def test_wire_names_lead_back_to_their_rows(job_name, job_id, attempt, position):
    task = names.task_name(names.workunit_name(job_name, job_id), attempt)
    output = names.output_name(task, "0123456789ab", position)
    assert re.fullmatch(r"[\w-]{1,90}", output, re.ASCII)
    assert names.parse_task_name(task) == (job_id, attempt)
    assert names.parse_output_name(output) == ((job_id, attempt), position)
    assert names.output_position(output, task) == str(position)


def test_a_signature_is_what_the_client_computes():
    key, md5 = SigningKey.generate(), "0123456789abcdef" * 2
    bits, *rows, dot = key.public_text().split("\n")
    assert (bits, dot, {len(row) for row in rows}) == ("1024", ".", {64})
    modulus, exponent = int("".join(rows[:4]), 16), int("".join(rows[4:]), 16)
    signature = int(key.sign(md5).replace("\n", "").removesuffix("."), 16)
    assert (
        pow(signature, exponent, modulus).to_bytes(128)
        == b"\0\1" + b"\xff" * 93 + b"\0" + md5.encode()
    )
    assert is_signed(key.public_text(), md5, key.sign(md5))
    assert not is_signed(key.public_text(), md5, SigningKey.generate().sign(md5))
    assert not is_signed(key.public_text(), "f" * 32, key.sign(md5))
