"""The Plans and templates that a bundle's choices name, and the files of their shaders."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tuner.export.browser import for_browsers, template_for_browsers
from tuner.export.manifest import BrowserPlan, BrowserTemplate, Choice
from tuner.export.pieces import Offer, exported
from tuner.model.case import Case, Config
from tuner.model.ids import content_id
from tuner.model.plan import Plan
from tuner.model.template import Template


@dataclass
class Stock:
    plans: dict[str, Plan] = field(default_factory=dict)
    templates: dict[str, Template] = field(default_factory=dict)

    def plan(self, config: Config, plan: Plan) -> dict[str, Any]:
        """Keeps it, and gives the fields of a Choice that name it."""
        self.plans[plan.id] = plan
        return {"config": config, "plan": plan.id}

    def pieces(self, case: Case, offers: Sequence[Offer]) -> dict[str, Any]:
        """Likewise, for a range."""
        self.templates |= {offer.template.id: offer.template for offer in offers}
        return {"pieces": exported(case, offers)}

    def uses_matrices(self, choice: Choice) -> bool:
        bodies = [self.templates[piece.template].body for piece in choice.pieces]
        return any(one.uses_matrices for one in ([self.plans[choice.plan]] if choice.plan else bodies))


@dataclass
class Shipped:
    plans: dict[str, BrowserPlan] = field(default_factory=dict)
    templates: dict[str, BrowserTemplate] = field(default_factory=dict)
    packs: dict[str, str] = field(default_factory=dict)
    """By op, the path of the file with its templates' shaders."""
    files: dict[str, str] = field(default_factory=dict)


def shipped(stock: Stock, choices: Mapping[str, Iterable[Choice]]) -> Shipped:
    """What these choices, by op, need of the stock."""
    found = Shipped()
    for op, listed in choices.items():
        pack: dict[str, str] = {}
        for choice in listed:
            if choice.plan and choice.plan not in found.plans:
                found.plans[choice.plan], shaders = for_browsers(stock.plans[choice.plan])
                found.files |= shaders
            for piece in choice.pieces:
                found.templates[piece.template], shaders = template_for_browsers(
                    stock.templates[piece.template]
                )
                pack |= shaders
        if pack:
            # An op's shaders repeat each other. Side by side, gzip's window of 32 kB sees that.
            lines = {key: wgsl.split("\n") for key, wgsl in sorted(pack.items(), key=lambda item: item[1])}
            text = json.dumps(lines, indent=0) + "\n"
            found.packs[op] = f"shaders/{content_id(text)}.json"
            found.files[found.packs[op]] = text
    return found
