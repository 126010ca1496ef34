from guides import follow


def test_the_guide_prints_what_it_shows(tmp_path):
    assert follow("integration.md", tmp_path) == 4
