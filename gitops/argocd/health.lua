-- Argo CD's health check for both kinds. It uses no Lua library, so it needs no useOpenLibs.

local status = obj.status or {}
local conditions = {}
for _, condition in ipairs(status.conditions or {}) do
  conditions[condition.type] = condition
end

local function is_true(kind)
  return conditions[kind] ~= nil and conditions[kind].status == "True"
end

-- An annotation does not change the generation, so only `retried` shows whether a failure is from before the retry.
local function awaits_retry()
  local request = (obj.metadata.annotations or {})["triton-operator.dev/retry"]
  local rollout = status.rollout or {}
  local attempt = rollout.attempt or {}
  if request == nil or request == rollout.retried then
    return false
  end
  if attempt.failure == nil or attempt.failure.reason ~= conditions.Ready.reason then
    return false
  end
  -- REVISION, or REVISION@ANYTHING: "A" is the character after "@".
  local revision = attempt.revision
  return request == revision or (request >= revision .. "@" and request < revision .. "A")
end

if status.observedGeneration ~= obj.metadata.generation or conditions.Ready == nil then
  return { status = "Progressing", message = "The operator has not seen this spec yet." }
end

local health = "Progressing"
if is_true("Ready") then
  health = "Healthy"
elseif is_true("Paused") or obj.spec.suspend then
  health = "Suspended"
elseif is_true("Stalled") then
  if awaits_retry() then
    return { status = "Progressing", message = "The operator has not seen the retry yet." }
  end
  health = "Degraded"
end
return { status = health, message = conditions.Ready.message }
