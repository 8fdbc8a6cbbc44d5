"""Run the health script as Argo CD does: in Lua 5.1, with the resource in `obj` and no string library."""

from pathlib import Path

from lupa import lua51

ROOT = Path(__file__).parents[2]
SCRIPT = ROOT / "gitops/argocd/health.lua"
KEYS = [f"resource.customizations.health.triton-operator.dev_Inference{kind}" for kind in ("Model", "Profile")]

CONFINED = """
function(script, obj)
  debug.setmetatable("", nil)  -- or every string would lead to the library
  return setfenv(assert(loadstring(script)), {obj = obj, ipairs = ipairs})()
end
"""


def health(resource):
    lua = lua51.LuaRuntime()
    return dict(lua.eval(CONFINED)(SCRIPT.read_text(), lua.table_from(resource, recursive=True)))
