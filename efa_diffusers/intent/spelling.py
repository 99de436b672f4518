"""One spelling for prompts and word lists alike."""

import re
import unicodedata

POSSESSIVE = r"['’][sS](?![^\W_])"


def normalize(text: str) -> str:
    """Lower-case, unaccented words between single spaces: "Pelé's team-mate" gives "pele team mate"."""
    letters = "".join(char for char in unicodedata.normalize("NFKD", text) if not unicodedata.combining(char))
    return " ".join(re.findall(r"[^\W_]+", re.sub(POSSESSIVE, "", letters).casefold()))
