import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gpu_backstop_config.text import BadInput, read_text


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "file"

    def read(data):
        path.write_bytes(data)
        return read_text(path)

    return read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@settings(derandomize=True, max_examples=300, deadline=None)
@given(text=st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")))
@example(text="# coding: cp1252\nname: é")
@example(text="+/v8 é")
def test_unicode_reads_back_exactly_however_odd(read, encoding, text):
    assert read(text.encode(encoding)) == text


@pytest.mark.parametrize("text", ["é", "a: é", "# Zürich", "cost: 5 €\n", "a: “ß” … ½", "Øl: 1"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-16-be"])
def test_short_files_from_windows_read_back_exactly(read, text, encoding):
    mark = "" if encoding == "cp1252" else "\ufeff"
    assert read(f"{mark}{text}".encode(encoding)) == text


def test_every_line_end_becomes_a_newline(read):
    assert read(b"a\r\nb\rc\n") == "a\nb\nc\n"


@pytest.mark.parametrize("data", [b"\x1f\x8b\x08\x00", b"a: \x81", "a: 1".encode("utf-16-le")])
def test_other_bytes_are_refused_with_the_way_out(read, data):
    with pytest.raises(BadInput, match="save it as UTF-8"):
        read(data)
