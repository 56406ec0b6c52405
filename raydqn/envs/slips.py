"""What an environment may do, but is more often a slip that would train the wrong game."""

import inspect
from collections.abc import Iterator
from types import CodeType

from raydqn.envs.plain_play import WRITE_IT, first_use_of_out
from raydqn.kernels.declarations import accepts
from raydqn.kernels.environment import Environment

# What other libraries, or a slip of the hand, call each member.
_OTHER_NAMES = {
    "max_steps": ("max_step", "maxsteps", "max_episode_steps", "time_limit"),
    "legal": ("legal_actions", "is_legal", "valid_actions", "action_mask", "action_masks"),
}


def slips(env: Environment) -> Iterator[str]:
    name, classes = type(env).__name__, type(env).__mro__
    own = [vars(env), *(vars(kind) for kind in classes if kind not in Environment.__mro__)]
    if not hasattr(env, "players") and accepts(getattr(env, "player", None)):
        yield (
            f"{name} has a method player(), but counts as a game for one; "
            "set players = 2 if two take turns, and else players = 1"
        )
    defined = {member for scope in own for member in scope}
    methods = (m for scope in own for n, m in scope.items() if n != "__init__")
    read = {word for method in methods for word in _names_in(_code_of(method))}
    for member, others in _OTHER_NAMES.items():
        for other in sorted(defined.intersection(others) - read) if member not in defined else ():
            yield f"nothing reads {name}.{other}; raydqn's name for that is {member}"
    code = getattr(env.observe, "__code__", None)
    if code and code.co_names and not (code.co_flags & inspect.CO_VARARGS or first_use_of_out(env)):
        yield f"{name}.observe shows the policy only zeros; {WRITE_IT}"


def _code_of(member: object) -> CodeType | None:
    for wrapped in ("fget", "func", "__func__"):  # by a property, a cached one or a class method
        member = getattr(member, wrapped, member)
    return getattr(member, "__code__", None)


def _names_in(code: CodeType | None) -> set[str]:
    """The attributes and the globals that it mentions."""
    if code is None:
        return set()
    return set(code.co_names).union(*map(_names_in, filter(inspect.iscode, code.co_consts)))
