"""Classic groups and their offsets. A group has one member, since a second would have to wait."""

from msgspec.structs import replace

from millweir.protocol.errors import ErrorCode
from millweir.protocol.messages import join_group, leave_group, sync_group
from millweir.protocol.messages.heartbeat import HeartbeatRequest
from tests.support.group_requests import assignment, subscription
from tests.system.differential.group_story import GroupStory
from tests.system.differential.story import step

LONG_MS = 600_000


class ClassicGroups(GroupStory):
    @step(join_group.JoinGroupRequest, 4)
    def join(self, version):
        group = self.group()
        offers = [
            join_group.JoinGroupRequestProtocol(name, subscription(*self.some(self.topic_ids, 1)))
            for name in self.mostly(["range"], [], ["sticky", "range"], ["sticky"])
        ]
        kind = self.mostly("consumer", "connect", "")
        session_ms = self.mostly(LONG_MS, 1, 10**9)
        request = join_group.JoinGroupRequest(group.id, session_ms, LONG_MS, "", None, kind, offers)
        if version >= 5:
            is_new = not group.member_id and self.chance(0.4)
            request.group_instance_id = "static" if is_new else group.instance_id
        is_restart = request.group_instance_id and self.chance(0.3)
        request.member_id = "" if is_restart else self.mostly(group.member_id, "stranger")
        reply = self.ask(request, version)
        if reply.error_code == ErrorCode.MEMBER_ID_REQUIRED:
            reply = self.ask(replace(request, member_id=reply.member_id), version)
        if not reply.error_code:
            group.member_id, group.epoch = reply.member_id, reply.generation_id
            group.instance_id = request.group_instance_id
            if self.chance(0.6):
                self.sync(5, group)

    @step(sync_group.SyncGroupRequest, 2)
    def sync(self, version, group=None):
        group = group or self.group()
        epoch, member_id, instance_id = self.identity(group)
        share = assignment({self.name("a"): self.some((0, 1))})
        shares = [sync_group.SyncGroupRequestAssignment(self.mostly(member_id, "other"), share)]
        kind, protocol = self.mostly("consumer", None, "x"), self.mostly("range", None, "x")
        self.ask(
            sync_group.SyncGroupRequest(
                group.id, epoch, member_id, instance_id, kind, protocol, shares
            ),
            version,
        )

    @step(HeartbeatRequest, 3)
    def heartbeat(self, version):
        group = self.group()
        self.ask(HeartbeatRequest(group.id, *self.identity(group)), version)

    @step(leave_group.LeaveGroupRequest, 2)
    def leave(self, version):
        group = self.group()
        _, member_id, instance_id = self.identity(group)
        members = [leave_group.MemberIdentity(self.mostly(member_id, ""), instance_id)]
        request = leave_group.LeaveGroupRequest(group.id, member_id, members * self.mostly(1, 0, 2))
        reply = self.ask(request, version)
        codes = [each.error_code for each in reply.members] if version >= 3 else [0]
        if not reply.error_code and 0 in codes:
            group.forget_member()
