"""HTML and SVG as a tree, which makes text of whatever a name or a message holds."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element

Child = Element | str | Iterable["Child"]


def tag(name: str, /, *children: Child, **attributes: object) -> Element:
    """`class_` is class, and `text_anchor` is text-anchor."""
    spelt = {key.rstrip("_").replace("_", "-"): value for key, value in attributes.items() if value != ""}
    element = Element(name, {key: f"{v:.1f}" if isinstance(v, float) else str(v) for key, v in spelt.items()})
    _append(element, children)
    return element


def _append(parent: Element, child: Child) -> None:
    if isinstance(child, Element):
        parent.append(child)
    elif not isinstance(child, str):
        for each in child:
            _append(parent, each)
    elif len(parent):
        parent[-1].tail = (parent[-1].tail or "") + child
    else:
        parent.text = (parent.text or "") + child
