"""mini-swe-agent with its text-based model and prompts."""

import yaml
from minisweagent.agents.default import DefaultAgent
from minisweagent.config import builtin_config_dir
from minisweagent.environments.local import LocalEnvironment
from minisweagent.models.litellm_textbased_model import LitellmTextbasedModel

config = yaml.safe_load((builtin_config_dir / "mini_textbased.yaml").read_text())
model = LitellmTextbasedModel(model_name="openai/gpt-4.1", cost_tracking="ignore_errors", **config["model"])
prompts = {key: value for key, value in config["agent"].items() if key.endswith("_template")}
print(DefaultAgent(model, LocalEnvironment(), **prompts).run("Go.")["submission"])
