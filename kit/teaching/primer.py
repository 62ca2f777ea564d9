"""The course's first picture: the words for a process's memory. It is a drawing, and no measurement."""

from __future__ import annotations

from kit.core.plots.drawing import GREEN, GREY, LABEL_FONT, PURPLE, SKY, Picture, picture

LIVE, FREED, CODE = "live: allocated, and not freed", "freed, but still resident", "code and stacks"
COLOURS = {LIVE: GREEN, FREED: SKY, CODE: GREY}
# The start and the length of each part, in pages.
PARTS = [(CODE, 0, 2), (LIVE, 2, 2.4), (FREED, 4.4, 2.9), (LIVE, 7.3, 0.3), (FREED, 7.6, 3.1), (LIVE, 10.7, 1.3)]
PAGES, FIRST_OF_THE_HEAP = 12, 2
GIVEN_BACK = (5, 6, 8, 9)  # the pages with no live block


def memory_in_a_picture() -> Picture:
    made = picture(3.0, 9)
    axes = made.subplots()
    for y, hidden in ((1.3, ()), (0, GIVEN_BACK)):
        for kind, start, length in PARTS:
            axes.barh(y, length, 0.6, start, color=COLOURS[kind], label=kind)
        for page in range(PAGES):
            colour, style = ("white", ":") if page in hidden else ("none", "-")
            axes.barh(y, 1, 0.6, page, color=colour, edgecolor="black", linestyle=style)
    for start, y, words in (
        (0, 2.35, "RSS: all resident pages"),
        (FIRST_OF_THE_HEAP, 1.85, "the heap: malloc's pages"),
    ):
        axes.annotate("", (start, y), (PAGES, y), arrowprops={"arrowstyle": "|-|,widthA=.3,widthB=.3", "color": PURPLE})
        axes.text((start + PAGES) / 2, y + 0.07, words, ha="center", fontsize=LABEL_FONT)
    axes.set_yticks([1.3, 0], ["a process:\neach box is a page", "after a trim"])
    axes.set(xticks=[], xlim=(-0.1, PAGES + 0.1), ylim=(-0.45, 2.7), frame_on=False)
    axes.tick_params(length=0)
    axes.set_title("RSS is more than what is live: one live block keeps its whole page", loc="left", fontweight="bold")
    handles = {label: handle for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    made.legend(handles.values(), handles, loc="outside lower center", ncols=3, frameon=False, fontsize=LABEL_FONT)
    return made
