"""The Application Recovery Controller's view of the cluster's zonal shifts."""

from datetime import datetime, timedelta
from uuid import NAMESPACE_URL, uuid5

from gpu_backstop_drill.aws.lookups import Eks
from gpu_backstop_drill.aws.requests import AwsError, AwsRequest
from gpu_backstop_drill.clock import Clock
from gpu_backstop_drill.fleet.zonal_shifts import ZonalShifts
from gpu_backstop_drill.site import ZONE_IDS, Json

LONGEST_SHIFT = timedelta(days=3)


class Arc:
    def __init__(self, shifts: ZonalShifts, eks: Eks, clock: Clock) -> None:
        self._shifts, self._cluster, self._clock = shifts, eks.cluster, clock

    def get_managed_resource(self, request: AwsRequest) -> Json:
        wanted, started = request.params["resourceIdentifier"], self._shifts.started
        if not self._shifts.enabled or wanted != self._cluster["arn"]:
            raise AwsError("ResourceNotFoundException", f"The resource {wanted} was not found.", 404)
        return {
            "arn": wanted,
            "name": self._cluster["name"],
            "appliedWeights": {zone_id: float(zone not in started) for zone, zone_id in ZONE_IDS.items()},
            "zonalShifts": [self._describe(zone, since) for zone, since in started.items()],
            "autoshifts": [],
            "zonalAutoshiftStatus": "DISABLED",
        }

    def _describe(self, zone: str, since: datetime) -> Json:
        """Only the scenario ends a shift, so one that would expire has been extended."""
        terms = (self._clock.now() - since) // LONGEST_SHIFT + 1
        return {
            "zonalShiftId": str(uuid5(NAMESPACE_URL, f"{zone}/{since}")),
            "resourceIdentifier": self._cluster["arn"],
            "awayFrom": ZONE_IDS[zone],
            "appliedStatus": "APPLIED",
            "shiftType": "ZONAL_SHIFT",
            "startTime": since,
            "expiryTime": since + terms * LONGEST_SHIFT,
            "comment": "A drill",
        }
