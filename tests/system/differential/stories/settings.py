"""Reading and changing the settings of topics and groups. Those of brokers are only validated."""

from msgspec.structs import replace

from millweir.protocol.messages import alter_configs, describe_configs
from millweir.protocol.messages import incremental_alter_configs as incremental
from millweir.protocol.messages.list_config_resources import ListConfigResourcesRequest
from millweir.server.metadata.settings import shares
from tests.system.differential.story import Story, step
from tests.system.differential.topic_settings import VALUES

TOPIC, BROKER, GROUP = 2, 4, 32
SET, DELETE, APPEND, SUBTRACT = range(4)
GROUP_VALUES = {
    "consumer.session.timeout.ms": (["50000"], ["1", "600000", "x"]),
    "consumer.heartbeat.interval.ms": (["6000"], ["1", "600000"]),
    shares.SESSION_TIMEOUT_MS.name: (["50000"], ["1", "600000"]),
    shares.HEARTBEAT_INTERVAL_MS.name: (["6000"], ["1", "600000"]),
    shares.LOCK_DURATION_MS.name: (["20000"], ["1000", "600000"]),
    shares.DELIVERY_LIMIT.name: (["2", "10"], ["1", "11"]),
    shares.RECORD_LOCKS.name: (["100", "4000"], ["99", "4001"]),
    shares.AUTO_OFFSET_RESET.name: (["earliest", "by_duration:PT1H"], ["none", "by_duration:1"]),
    shares.ISOLATION_LEVEL.name: (["read_committed"], ["serializable"]),
    shares.RENEW_ENABLE.name: (["false"], ["no"]),
    shares.DEAD_LETTER_TOPIC.name: (["dlq.jobs", ""], ["__jobs"]),
    shares.DEAD_LETTER_COPY.name: (["true"], ["yes"]),
}
BROKER_VALUES = {
    "log.retention.ms": (["-1", "1000"], ["soon"]),
    "message.max.bytes": (["2000000"], ["-1"]),
    "log.cleanup.policy": (["compact"], ["keep"]),
    "num.partitions": ([], ["x"]),
    "log.retention.hours": ([], ["5"]),
}
SETTINGS = {TOPIC: VALUES, GROUP: GROUP_VALUES, BROKER: BROKER_VALUES}
_OWN_DEFAULTS = (shares.DEAD_LETTER_TOPIC.name, shares.DEAD_LETTER_COPY.name)
_DEFAULT = 5


def _alike(config):
    """Without the defaults that differ on purpose: Kafka's drop a queue's dead letters."""
    if config.name not in _OWN_DEFAULTS:
        return config
    synonyms = [each for each in config.synonyms if each.source != _DEFAULT]
    value = None if config.config_source == _DEFAULT else config.value
    return replace(config, value=value, synonyms=synonyms)


class Settings(Story):
    least_per_step = 16

    def prepare(self):
        self.topic = self.create_topic("t", 1)
        for kind, name in (TOPIC, self.topic), (GROUP, self.name("g")):
            for setting, (valid, invalid) in SETTINGS[kind].items():
                for value in valid + invalid:
                    change = incremental.AlterableConfig(setting, SET, value)
                    resource = incremental.AlterConfigsResource(kind, name, [change])
                    self.ask(incremental.IncrementalAlterConfigsRequest([resource], True))
        emptied = alter_configs.AlterConfigsResource(GROUP, self.name("g"), [])
        self.cleanup.callback(self.ask, alter_configs.AlterConfigsRequest([emptied]))

    @step(describe_configs.DescribeConfigsRequest, 2)
    def describe(self, version):
        def shared(reply):
            results = [
                replace(each, configs=[_alike(c) for c in each.configs if c.name in known])
                for each in reply.results
            ]
            return replace(reply, results=results)

        kind, name = self._resource()
        known = SETTINGS.get(kind, VALUES)
        keys = self.pick(None, self.mostly([*self.some(known, 4), "colour"], []))
        resources = [describe_configs.DescribeConfigsResource(kind, name, keys)]
        request = describe_configs.DescribeConfigsRequest(resources, self.chance(), self.chance())
        # A broker's values are its own affair.
        errors = (
            (lambda reply: [each.error_code for each in reply.results]) if kind == BROKER else None
        )
        self.ask(request, version, view=errors or shared)

    @step(alter_configs.AlterConfigsRequest, 2)
    def replace_all(self, version):
        kind, name = self._resource()
        if (kind, name) == (BROKER, ""):
            name = "1"  # Kafka keeps a default of its own there, which this would remove.
        configs = [alter_configs.AlterableConfig(*each) for each in self._values(kind, name)]
        # Never the same resource twice: Kafka does not answer that.
        resources = [alter_configs.AlterConfigsResource(kind, name, configs)]
        self.ask(alter_configs.AlterConfigsRequest(resources, self._only_validates(kind)), version)
        self.twins.settle()

    @step(incremental.IncrementalAlterConfigsRequest, 4)
    def alter(self, version):
        kind, name = self._resource()
        configs = [
            incremental.AlterableConfig(key, self.mostly(SET, DELETE, APPEND, SUBTRACT), value)
            for key, value in self._values(kind, name)
        ]
        if kind == TOPIC and self.chance(0.3):
            how, value = self.pick(APPEND, SUBTRACT, DELETE, 9), self.pick("compact", "delete")
            configs = [incremental.AlterableConfig("cleanup.policy", how, value)]
        resources = [incremental.AlterConfigsResource(kind, name, configs)] * self.mostly(1, 2)
        request = incremental.IncrementalAlterConfigsRequest(resources, self._only_validates(kind))
        self.ask(request, version)
        self.twins.settle()

    @step(ListConfigResourcesRequest)
    def list_resources(self, version):
        def own(reply):
            found = reply.config_resources
            kept = [e for e in found if self.is_own(e.resource_name) or e.resource_type == BROKER]
            return replace(reply, config_resources=kept)

        kinds = self.mostly(self.some((TOPIC, BROKER, GROUP), 3), [], [0], [TOPIC, 77])
        self.ask(ListConfigResourcesRequest(kinds), version, view=own)

    def _resource(self):
        usual = [(TOPIC, self.topic)] * 3 + [(GROUP, self.name("g")), (BROKER, self.pick("1", ""))]
        odd = [(TOPIC, self.name("missing")), (TOPIC, ""), (TOPIC, "a b"), (GROUP, "")]
        return self.mostly(self.pick(*usual), *odd, (BROKER, "one"), (BROKER, "4040"), (77, "x"))

    def _values(self, kind, resource):
        if resource not in (self.topic, self.name("g")) and kind != BROKER:
            return []  # One fault at a time.
        known, values = SETTINGS.get(kind, VALUES), []
        for name in self.some(known, 4 if kind == TOPIC else 2):
            valid, invalid = known[name]
            values.append((name, self.mostly(self.pick(*valid or invalid), *invalid, None)))
        unknown = [] if kind == BROKER else [("colour", "red")]
        return self.mostly(values, [], values * 2, unknown)

    def _only_validates(self, kind):
        return kind == BROKER or self.chance(0.15)
