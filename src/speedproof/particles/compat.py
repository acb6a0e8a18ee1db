"""The module paths under which users' pickles know this package's classes."""

from speedproof.core.pickles import keep_old_module
from speedproof.particles.games.types import Game

keep_old_module("speedproof.particles.game", Game=Game)
