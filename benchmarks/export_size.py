"""How much of a Cortex-M4F the exported C takes. Needs arm-none-eabi-gcc and newlib."""

import subprocess
import tempfile
from pathlib import Path

import rlnb

FLAGS = "-std=c99 -Os -mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16 -fstack-usage"
LINK = "--specs=nano.specs -nostartfiles -Wl,--gc-sections,--entry=tank_act"
AGENTS = {
    "PPO()": rlnb.PPO(),
    "SAC()": rlnb.SAC(),
    "SAC(hidden=(256, 256))": rlnb.SAC(hidden=(256, 256)),
}


def sizes(policy, folder):
    """Bytes of flash with the maths library, and of the function's own stack frame."""
    policy.export(folder / "tank.c")
    for arguments in (f"{FLAGS} -c tank.c", f"{FLAGS} {LINK} tank.o -lm -o tank.elf"):
        subprocess.run(["arm-none-eabi-gcc", *arguments.split()], cwd=folder, check=True)
    table = subprocess.check_output(["arm-none-eabi-size", "tank.elf"], cwd=folder, text=True)
    code, data = map(int, table.splitlines()[1].split()[:2])
    frames = (folder / "tank.su").read_text().splitlines()
    return code + data, sum(int(line.split("\t")[1]) for line in frames)


if __name__ == "__main__":
    for name, agent in AGENTS.items():
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            options = {"steps": 1, "workers": 1, "seed": 0, "show": False}  # Size needs no skill.
            run = rlnb.train(rlnb.envs.HeatedTank, agent, folder=folder / "run", **options)
            flash, stack = sizes(run.policy(), folder)
            print(f"{name}: {flash / 1000:.1f} kB of flash, {stack / 1000:.1f} kB of stack")
