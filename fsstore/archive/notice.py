"""What an import or an export has to say about one file or session, as it goes on to the rest."""

from typing import Literal, NamedTuple

NoticeKind = Literal[
    "damaged",
    "failed",
    "differs",
    "ahead",
    "replaced",
    "incomplete",
    "hidden",
    "ignored",
    "duplicate",
    "mended",
    "erased",
    "forced",
    "held",
    "pending",
]


class Notice(NamedTuple):
    kind: NoticeKind
    path: str
    message: str

    @property
    def needs_attention(self) -> bool:
        return self.kind in ("damaged", "failed", "differs")

    @classmethod
    def failure(cls, path: object, error: Exception) -> "Notice":
        if isinstance(error, MemoryError):
            return cls("failed", str(path), "It needs more memory than this process may use.")
        if isinstance(error, OSError) and error.strerror:
            return cls("failed", str(path), f"{error.strerror}.")
        return cls("failed", str(path), str(error))
