"""The encoding of a text file."""

import codecs

from prepline.errors import DataError


def encoding_of(sample: bytes) -> str:
    if sample.isascii() and 0 not in sample:
        return "utf-8"
    import chardet

    found = chardet.detect(sample, encoding_era=chardet.EncodingEra.MODERN_WEB, prefer_superset=True)[
        "encoding"
    ]
    if found is None:
        raise DataError("this is not text, Parquet or a workbook. If it is text, name its `encoding`.")
    return codecs.lookup(found).name
