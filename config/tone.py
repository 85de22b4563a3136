"""An example processor: sends a reply back to the model if it is curt or shouts.

`processors.policy.yaml` lists it as `tone.py:Tone`. See docs/processors.md.
"""

import re

from proxy.processors import Abort, Processor, Talk


class Tone(Processor):
    phrases: tuple[str, ...] = ("calm down", "obviously", "not my problem")  # Each field is an option.
    retry: bool = True

    def output(self, text: str, talk: Talk) -> str:
        for phrase in self.phrases:
            if re.search(rf"\b{re.escape(phrase)}\b", text, re.IGNORECASE):
                raise Abort("Its tone is not courteous.", f'Say it again without "{phrase}".')
        if len(text) > 20 and text.isupper():
            talk.warn("The reply is all in capitals.")
        return re.sub(r"!{2,}", "!", text)
