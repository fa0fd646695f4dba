"""What the searches' results share."""

from typing import TYPE_CHECKING, ClassVar

from workbench.trace import Json

if TYPE_CHECKING:
    from workbench.views.frames import Frame


class Rows:
    """A result whose rows are also a frame."""

    columns: ClassVar[tuple[str, ...]]

    def rows(self) -> list[Json]:
        raise NotImplementedError

    def to_json(self) -> Json:
        return {"points": self.rows()}

    @property
    def frame(self) -> "Frame":
        from workbench.views.frames import Frame

        return Frame(self.rows(), columns=list(self.columns))
