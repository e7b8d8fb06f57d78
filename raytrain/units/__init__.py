"""The pieces of work that a job is made of. Nothing here imports PyTorch until it is asked for a network."""

from raytrain.units.candidate import CandidateUnit
from raytrain.units.member import MemberUnit, plan_members
from raytrain.units.trial import TrialUnit, plan_trials
from raytrain.units.unit import Inputs, Unit

__all__ = ["CandidateUnit", "Inputs", "MemberUnit", "TrialUnit", "Unit", "plan_members", "plan_trials"]
