import pytest
from support.browser import jupyterlab


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with jupyterlab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture
def open_notebook(lab):
    opened = []

    def open_notebook(*cells, **size):
        opened.append(lab.open(cells, **size))
        return opened[-1]

    yield open_notebook
    for notebook in opened:
        notebook.close()
