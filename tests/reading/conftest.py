import pytest

import pkpred as pk


@pytest.fixture
def read(tmp_path):
    """Reads CSV texts in which " / " ends a line. Several are joined."""

    def read_texts(*texts, **options):
        paths = [tmp_path / f"table{number}.csv" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text.replace(" / ", "\n") + "\n", encoding="utf-8")
        return pk.read_records(paths, **options)

    return read_texts


@pytest.fixture
def settle(read):
    """Reads texts that are refused, and then again with the hint at this position in the message."""

    def settle_texts(texts, message, choice=0, then=lambda records: records, **options):
        texts = [texts] if isinstance(texts, str) else texts
        with pytest.raises(pk.RecordsError, match=message) as refusal:
            then(read(*texts, **options))
        option, value = refusal.value.hints[choice]
        return then(read(*texts, **{**options, option: value}))

    return settle_texts
