"""Users and ACLs, on brokers that ask for no password."""

from millweir.protocol.messages import alter_user_scram_credentials as scram
from millweir.protocol.messages import create_acls, delete_acls
from millweir.protocol.messages import describe_user_scram_credentials as users
from millweir.protocol.messages.describe_acls import DescribeAclsRequest
from millweir.protocol.messages.sasl_authenticate import SaslAuthenticateRequest
from millweir.protocol.messages.sasl_handshake import SaslHandshakeRequest
from tests.system.differential.story import Story, step

_HASH_SIZES = {1: 32, 2: 64}


class Security(Story):
    def prepare(self):
        """Kafka loses a new user if the same request deletes the last one of its mechanism."""
        for mechanism in _HASH_SIZES:
            kept = self._upsertion(self.name("kept"), mechanism, 4096)
            self.ask(scram.AlterUserScramCredentialsRequest([], [kept]))
        self.twins.settle()

    def _upsertion(self, user, mechanism, iterations):
        undo = [scram.ScramCredentialDeletion(user, mechanism)]
        self.cleanup.callback(self.ask, scram.AlterUserScramCredentialsRequest(undo))
        secret = b"s" * _HASH_SIZES.get(mechanism, 32)
        return scram.ScramCredentialUpsertion(user, mechanism, iterations, b"salt", secret)

    @step(SaslHandshakeRequest)
    def handshake(self, version):
        self.ask(SaslHandshakeRequest(self.pick("PLAIN", "SCRAM-SHA-256", "")), version)

    @step(SaslAuthenticateRequest)
    def authenticate(self, version):
        self.ask(SaslAuthenticateRequest(self.pick(b"", b"\0ann\0password")), version)

    @step(create_acls.CreateAclsRequest)
    def create_acls(self, version):
        self.ask(create_acls.CreateAclsRequest([create_acls.AclCreation(*self._acl())]), version)

    @step(DescribeAclsRequest)
    def describe_acls(self, version):
        self.ask(DescribeAclsRequest(*self._acl()), version)

    @step(delete_acls.DeleteAclsRequest)
    def delete_acls(self, version):
        filters = [delete_acls.DeleteAclsFilter(*self._acl())]
        self.ask(delete_acls.DeleteAclsRequest(filters), version)

    @step(scram.AlterUserScramCredentialsRequest, 4)
    def alter_users(self, version):
        request = scram.AlterUserScramCredentialsRequest()
        for user in dict.fromkeys(self._users()):
            mechanism = self.mostly(self.pick(1, 2), 0, 3)
            if self.chance(0.3):
                request.deletions.append(scram.ScramCredentialDeletion(user, mechanism))
                continue
            iterations = self.mostly(self.pick(4096, 16384), 0, 4095, 16385)
            request.upsertions.append(self._upsertion(user, mechanism, iterations))
        if self.chance(0.1):
            request.deletions, request.upsertions = (
                [],
                [self._upsertion(self.name("bo"), 1, 4096)] * 2,
            )
        self.ask(request, version)
        self.twins.settle()

    @step(users.DescribeUserScramCredentialsRequest, 2)
    def describe_users(self, version):
        def own(reply):
            mine = [each for each in reply.results if not each.user or self.is_own(each.user)]
            return [reply.error_code, mine]

        named = self.mostly([users.UserName(user) for user in self._users()], None, [])
        self.ask(users.DescribeUserScramCredentialsRequest(named), version, view=own)

    def _users(self):
        names = [self.mostly(self.name(stem), "") for stem in self.some(("ann", "bo", "c=d"))]
        return names * self.mostly(1, 2)

    def _acl(self):
        topic, literal, read, allow = 2, 3, 3, 3
        return topic, self.name("t"), literal, f"User:{self.name('ann')}", "*", read, allow
