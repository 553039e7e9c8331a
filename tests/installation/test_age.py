"""Our reader and writer of the age format, against the stock program and against damage."""

import io

import pytest
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st

from apps.installation.backups.age.header import Altered, WrongKey
from apps.installation.backups.age.keys import public_text, secret_text
from apps.installation.backups.age.streams import CHUNK_BYTES, decrypting, encrypting
from tests.support.programs import run_program

SECRET = X25519PrivateKey.from_private_bytes(b"k" * 32)


def encrypt(content):
    file = io.BytesIO()
    with encrypting(file, [SECRET.public_key()]) as writer:
        writer.write(content)
    return file.getvalue()


def decrypt(content):
    return decrypting(io.BytesIO(content), [SECRET]).read()


@pytest.mark.parametrize("size", [0, 1, CHUNK_BYTES - 1, CHUNK_BYTES, 2 * CHUNK_BYTES + 1])
def test_age_and_we_read_each_other_at_the_edges_of_a_chunk(tmp_path, size):
    content = bytes(number % 251 for number in range(size))
    (tmp_path / "key").write_text(secret_text(SECRET))

    assert run_program("age", "-d", "-i", tmp_path / "key", stdin=encrypt(content)) == content
    theirs = run_program("age", "-r", public_text(SECRET.public_key()), stdin=content)
    assert decrypt(theirs) == content


SMALL = encrypt(b"content")


@given(st.integers(0, len(SMALL)), st.integers(0, 70), st.binary(max_size=4))
def test_no_change_to_a_file_goes_unnoticed(start, length, replacement):
    changed = SMALL[:start] + replacement + SMALL[start + length :]

    if changed != SMALL:
        with pytest.raises((Altered, WrongKey)):
            decrypt(changed)


def test_chunks_cannot_change_places():
    whole, sealed = encrypt(bytes(3 * CHUNK_BYTES)), CHUNK_BYTES + 16
    first, second, last = (whole[-n * sealed :][:sealed] for n in (3, 2, 1))

    with pytest.raises(Altered):
        decrypt(whole[: -3 * sealed] + second + first + last)
