"""Groups for rows that lack them: from phrases, from a few labelled rows, or from a model's mistakes."""
