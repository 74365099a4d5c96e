"""Write the folder that `lerobot-rollout --policy.path` takes, from what a server offers."""

import argparse
import sys

from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.processor import DeviceProcessorStep, RenameObservationsProcessorStep
from lerobot.processor.factory import make_policy_processor_pipelines

from lerobot_policy_trackpolicy import TrackpolicyConfig
from trackpolicy.policy.remote import PolicyError


def main() -> None:
    parser = argparse.ArgumentParser("python -m lerobot_policy_trackpolicy", description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--url", default=TrackpolicyConfig.url)
    args = parser.parse_args()
    config = TrackpolicyConfig(url=args.url, device="cpu")
    try:
        with config.connect() as remote:
            about = remote.metadata
    except PolicyError as error:
        sys.exit(f"error: {error}")
    config.action_feature_names = about["columns"].get("action")
    if not config.action_feature_names:
        print("warning: the policy's joints have no names, so they go in the robot's own order.")
    config.input_features = {
        key: PolicyFeature(FeatureType.VISUAL, (shape[2], *shape[:2]))
        if len(shape) == 3
        else PolicyFeature(FeatureType.STATE, tuple(shape))
        for key, shape in about["inputs"].items()
        if shape
    }
    size = len(about["limits"]["low"])
    config.output_features = {"action": PolicyFeature(FeatureType.ACTION, (size,))}
    config.save_pretrained(args.folder)
    before = [RenameObservationsProcessorStep(rename_map={}), DeviceProcessorStep(device="cpu")]
    for processor in make_policy_processor_pipelines(before, [DeviceProcessorStep(device="cpu")]):
        processor.save_pretrained(args.folder, config_filename=f"{processor.name}.json")
    rate = f" --fps={about['fps']:g}" if about["fps"] else ""
    print(f"Run: lerobot-rollout --policy.path={args.folder}{rate} --robot.type=...")


main()
