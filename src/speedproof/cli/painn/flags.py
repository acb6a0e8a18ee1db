"""The arguments and flags that the commands of `speedproof painn` share."""

from pathlib import Path
from typing import Annotated

import typer

from speedproof.cli import flags
from speedproof.cli.flags import option

Model = Annotated[
    Path,
    typer.Argument(metavar="MODEL", help="NAME.npz with NAME.json, or a checkpoint of SchNetPack or NeuralForceField."),
]
Source = Annotated[Path, typer.Argument(metavar="IN", help="Structures in any format that ASE reads.")]
AddedModels = Annotated[
    list[Path] | None,
    option("A further model, to make an ensemble with MODEL. Repeat it for each.", "--add-model", metavar="MODEL"),
]
EnergyUnit = Annotated[str | None, option("The energy unit of a checkpoint's training data, such as kcal/mol.")]
LengthUnit = Annotated[str | None, option("Its length unit, such as angstrom.")]
EnergyKey = Annotated[str | None, option("Which of a checkpoint's outputs is the energy, if it has several.")]
Format = Annotated[str | None, option("ASE's name for the format of IN.", "--format")]
Elements = Annotated[
    str | None,
    option("The elements of IN's atom types in order, such as C,H,O; or of its atom names, such as CA=C,OW=O."),
]
Backend = flags.Backend
Variant = Annotated[
    str | None, flags.variant("fused", "blas", "eager", "cell_list", "compiled", "half", "graphs", "tuned")
]
Dtype = Annotated[str, option("float32 (the default) or float64.", metavar="NAME")]
OutputUnit = Annotated[str | None, option("The energy unit of the outputs. Default: eV, as ASE expects.")]
