//! A [`Topic`] on real brokers, through librdkafka.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{Consumer, StreamConsumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{FutureProducer, FutureRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use tokio::sync::Mutex;

use super::{Received, Subscription, Topic};
use crate::error::{Result, Service, ServiceError};

/// Only one partition keeps order.
const PARTITION: i32 = 0;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(4);
const BATCH_RECORDS: usize = 2000;
const BATCH_BYTES: usize = 4 << 20;
/// Asks for the brokers' `default.replication.factor`.
const DEFAULT_REPLICATION: i32 = -1;

pub struct KafkaTopic {
    service: Service,
    brokers: String,
    name: Arc<str>,
    /// Dropped at any failure: an idempotent producer can be left in a state that only a new one gets out of.
    producer: Mutex<Option<FutureProducer>>,
}

impl KafkaTopic {
    pub fn new(cluster: &str, brokers: &[String], name: &str) -> Self {
        let service = Service::new("kafka", cluster);
        Self { service, brokers: brokers.join(","), name: name.into(), producer: Mutex::default() }
    }

    fn settings(&self, extra: &[(&str, &str)]) -> ClientConfig {
        let mut settings = ClientConfig::new();
        let common = [
            ("bootstrap.servers", self.brokers.as_str()),
            ("client.id", "hivereplay"),
            // The brokers would give it their default number of partitions.
            ("allow.auto.create.topics", "false"),
            ("enable.metrics.push", "false"),
            ("reconnect.backoff.max.ms", "1000"),
            ("socket.keepalive.enable", "true"),
            ("socket.nagle.disable", "true"),
        ];
        for (key, value) in common.iter().chain(extra) {
            settings.set(*key, *value);
        }
        settings
    }

    fn failure(&self, error: impl std::fmt::Display) -> ServiceError {
        self.service.unreachable(format!("topic {} on {}: {error}", self.name, self.brokers))
    }

    /// A producer, once the topic is known to exist with one partition.
    async fn producer(&self) -> Result<FutureProducer> {
        let mut cached = self.producer.lock().await;
        if let Some(producer) = &*cached {
            return Ok(producer.clone());
        }
        let extra = [("enable.idempotence", "true"), ("linger.ms", "1"), ("message.timeout.ms", "10000")];
        let producer: FutureProducer = self.settings(&extra).create().map_err(|error| self.failure(error))?;
        let mut partitions = self.partitions(&producer).await?;
        if partitions.is_none() {
            self.create().await?;
        }
        // The brokers take a moment to learn of a new topic.
        for _ in 0..20 {
            if partitions.is_some() {
                break;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
            partitions = self.partitions(&producer).await?;
        }
        match partitions {
            Some(1) => Ok(cached.insert(producer).clone()),
            Some(count) => {
                Err(self.failure(format!("it has {count} partitions, which keep no order; use a topic with one")))
            }
            None => Err(self.failure("it was created, but the brokers do not show it yet")),
        }
    }

    async fn partitions(&self, producer: &FutureProducer) -> Result<Option<usize>> {
        let (producer, name) = (producer.clone(), self.name.clone());
        let fetch = move || {
            let metadata = producer.client().fetch_metadata(Some(&name), REQUEST_TIMEOUT)?;
            let Some(topic) = metadata.topics().first() else { return Ok(None) };
            match topic.error().map(RDKafkaErrorCode::from) {
                None => Ok(Some(topic.partitions().len())),
                Some(RDKafkaErrorCode::UnknownTopicOrPartition) => Ok(None),
                Some(code) => Err(KafkaError::MetadataFetch(code)),
            }
        };
        crate::blocking(fetch).await.map_err(|error| self.failure(error))
    }

    async fn create(&self) -> Result<()> {
        let admin: AdminClient<DefaultClientContext> = self.settings(&[]).create().map_err(|e| self.failure(e))?;
        let topic = NewTopic::new(&self.name, 1, TopicReplication::Fixed(DEFAULT_REPLICATION));
        let options =
            AdminOptions::new().request_timeout(Some(REQUEST_TIMEOUT)).operation_timeout(Some(REQUEST_TIMEOUT));
        let outcome = admin.create_topics([&topic], &options).await;
        tokio::task::spawn_blocking(move || drop(admin));
        match outcome.map_err(|error| self.failure(error))?.pop() {
            Some(Err((_, code))) if code != RDKafkaErrorCode::TopicAlreadyExists => {
                Err(self.failure(format!("it is missing and cannot be created ({code}); create it with one partition")))
            }
            _ => Ok(()),
        }
    }

    async fn discard_producer(&self, error: impl std::fmt::Display) -> ServiceError {
        let producer = self.producer.lock().await.take();
        tokio::task::spawn_blocking(move || drop(producer));
        self.failure(error)
    }
}

#[async_trait]
impl Topic for KafkaTopic {
    fn service(&self) -> &Service {
        &self.service
    }

    async fn offsets(&self) -> Result<Range<i64>> {
        let (producer, name) = (self.producer().await?, self.name.clone());
        match crate::blocking(move || producer.client().fetch_watermarks(&name, PARTITION, REQUEST_TIMEOUT)).await {
            Ok((low, high)) => Ok(low..high),
            Err(error) => Err(self.discard_producer(error).await),
        }
    }

    async fn publish(&self, values: &[String]) -> Result<()> {
        let producer = self.producer().await?;
        let record = |value| FutureRecord::<(), String>::to(&self.name).partition(PARTITION).payload(value);
        let deliver = async {
            let queued = values.iter().map(|value| producer.send_result(record(value)).map_err(|(error, _)| error));
            for delivery in queued.collect::<Result<Vec<_>, KafkaError>>()? {
                delivery.await.map_err(|_| KafkaError::Canceled)?.map_err(|(error, _)| error)?;
            }
            Ok::<_, KafkaError>(())
        };
        match deliver.await {
            Ok(()) => Ok(()),
            Err(error) => Err(self.discard_producer(error).await),
        }
    }

    async fn subscribe(&self, offset: i64) -> Result<Box<dyn Subscription>> {
        let held = self.offsets().await?;
        let offset = if (held.start..=held.end).contains(&offset) { offset } else { held.start };
        let settings = self.settings(&[
            // librdkafka wants a group even for a consumer that joins none.
            ("group.id", "hivereplay"),
            ("enable.auto.commit", "false"),
            ("enable.auto.offset.store", "false"),
            // By default an expired offset is passed over in silence.
            ("auto.offset.reset", "error"),
            ("check.crcs", "true"),
            ("queued.max.messages.kbytes", "8192"),
            ("fetch.queue.backoff.ms", "5"),
        ]);
        let subscribe = || {
            let consumer: StreamConsumer = settings.create()?;
            let mut assignment = TopicPartitionList::new();
            assignment.add_partition_offset(&self.name, PARTITION, Offset::Offset(offset))?;
            consumer.assign(&assignment).map(|()| consumer)
        };
        let consumer = subscribe().map_err(|error: KafkaError| self.failure(error))?;
        Ok(Box::new(KafkaSubscription { consumer: Some(consumer), context: self.failure("") }))
    }
}

struct KafkaSubscription {
    consumer: Option<StreamConsumer>,
    context: ServiceError,
}

#[async_trait]
impl Subscription for KafkaSubscription {
    async fn receive(&mut self) -> Result<Vec<Received>> {
        let consumer = self.consumer.as_ref().expect("the consumer is only taken on drop");
        let (mut batch, mut bytes) = (Vec::new(), 0);
        let mut next = Some(consumer.recv().await);
        while let Some(message) = next {
            let message = message
                .map_err(|error| self.context.service.unreachable(format!("{}{error}", self.context.message)))?;
            bytes += message.payload_len();
            batch.push(Received { offset: message.offset(), value: message.payload().unwrap_or_default().to_vec() });
            next =
                (batch.len() < BATCH_RECORDS && bytes < BATCH_BYTES).then(|| consumer.recv().now_or_never()).flatten();
        }
        Ok(batch)
    }
}

impl Drop for KafkaSubscription {
    /// Closing a consumer blocks, for long if its broker is gone.
    fn drop(&mut self) {
        let consumer = self.consumer.take();
        std::thread::spawn(move || drop(consumer));
    }
}
