"""How a fake agent gets files from outside the cluster: from a sibling, or from the source, which is slow."""

from triton_operator.api.base import digest
from triton_operator.protocol.agent_status import FetchProgress, SharingStatus
from triton_operator.protocol.siblings import SIBLINGS_KEY, Siblings

WAIT_FOR_A_CHOICE = 10
WAIT_FOR_PROGRESS = 30


class FakeSharing:
    """One agent's downloads, and what it can give to its siblings."""

    def __init__(self, clock, source, address, find_agent, *, is_enabled):
        self._clock, self._source, self._address, self._find_agent = clock, source, address, find_agent
        self.is_enabled = is_enabled  # An older agent always reads the source.
        self.checksums, self.missing = {}, []
        self.hashing = []  # A test sets these: artifacts that it has, and does not report yet.
        self.fetched, self.progress = 0, None  # These count the seconds for which it has downloaded.
        self._siblings, self._digest = Siblings(), ""
        self._downloads, self._waits, self._urls = {}, {}, set()

    def read(self, files):
        if self.is_enabled:
            self._siblings = Siblings.model_validate_json(files.get(SIBLINGS_KEY, "{}"))
            self._digest = digest(files[SIBLINGS_KEY]) if SIBLINGS_KEY in files else ""

    @property
    def status(self):
        checksums = {key: checksum for key, checksum in self.checksums.items() if key not in self.hashing}
        status = SharingStatus(siblings=self._digest, checksums=checksums, missing=[*self.missing, *self.hashing])
        return status if self.is_enabled else None

    @property
    def is_first_for(self):
        return [key for key, address in self._siblings.first.items() if address == self._address]

    def list(self, locations):
        """Listing a URL downloads it."""
        for uri in {each.uri for each in locations if each.parsed.is_url} - self._urls:
            self._urls.add(uri)
            self._source.downloads.append(uri)

    def copy(self, key):
        """Whether a sibling has given it the artifact."""
        agents = filter(None, map(self._find_agent, self._siblings.addresses))
        checksum = self._siblings.checksums.get(key)
        if found := checksum and any(agent.sharing.checksums.get(key) == checksum for agent in agents):
            self.checksums[key] = checksum
        return found

    def waits(self, key):
        """Whether it leaves the source to another pod. It does so for as long as that pod makes progress."""
        address = self._siblings.first.get(key, self._address)
        if address == self._address or key in self._downloads:
            return False
        state = address, (agent := self._find_agent(address)) and agent.sharing.fetched
        if self._waits.get(key, (None, 0))[0] != state:
            self._waits[key] = state, self._clock.now
        return self._clock.now < self._waits[key][1] + (WAIT_FOR_PROGRESS if address else WAIT_FOR_A_CHOICE)

    def download(self, key, code, locations):
        """Goes on with a download, and returns whether it has ended."""
        if any(each.parsed.is_url for each in locations):
            self.list(locations)
        elif code:
            if key not in self._downloads:
                self._downloads[key] = self._clock.now
                self._source.downloads.append(code)
            done, total = int(self._clock.now - self._downloads[key]), self._source.download_time
            if self._source.is_stuck:
                return False
            if done < total:
                self.fetched, self.progress = done, FetchProgress(activity="fetching it", done=done, total=total)
                return False
        if self._source.can_be_shared:
            self.checksums[key] = digest([key, code], 64)
        return True
