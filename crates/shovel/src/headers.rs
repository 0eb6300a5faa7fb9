//! Changing a message's headers on its way.

use wardmq_protocol::client::publish;
use wardmq_protocol::write::Content;
use wardmq_protocol::{Array, PropertyFields, Table, TableRef, Value};

use crate::connection::Connection;
use crate::message::Message;

/// The same fields without those of this name, and then `value` under it.
pub(crate) fn with(table: TableRef, name: &str, value: Option<Value>) -> Table {
    let mut changed = Table::default();
    table.iter().filter(|(other, _)| *other != name.as_bytes()).for_each(|(name, value)| changed.push(name, value));
    value.into_iter().for_each(|value| changed.push(name, value));
    changed
}

/// The tables in the array `name`, the newest first.
pub(crate) fn trail<'a>(table: TableRef<'a>, name: &str) -> impl Iterator<Item = TableRef<'a>> + use<'a> {
    let array = if let Some(Value::Array(array)) = table.get(name) { array } else { Default::default() };
    array.iter().filter_map(|entry| if let Value::Table(entry) = entry { Some(entry) } else { None })
}

/// The same fields, with the array `name` made of `newest` and then `earlier`.
pub(crate) fn with_trail<'a>(
    table: TableRef,
    name: &str,
    newest: &'a Table,
    earlier: impl Iterator<Item = TableRef<'a>>,
) -> Table {
    let mut array = Array::default();
    [newest.view()].into_iter().chain(earlier).for_each(|entry| array.push(Value::Table(entry)));
    with(table, name, Some(Value::Array(array.view())))
}

/// Otherwise a message that is sent to one place would also go to each that its `CC` names.
pub(crate) fn without_cc(headers: TableRef) -> Table {
    match headers.get("CC") {
        Some(keys) => with(with(headers, "CC", None).view(), "x-original-cc", Some(keys)),
        None => headers.to_table(),
    }
}

pub(crate) fn of_texts<'a>(fields: impl IntoIterator<Item = (&'a str, &'a str)>) -> Table {
    let mut table = Table::default();
    fields.into_iter().for_each(|(name, text)| table.push(name, Value::Str(text.as_bytes())));
    table
}

pub(crate) fn says(entry: TableRef, name: &str, text: &str) -> bool {
    entry.get(name).and_then(|value| value.as_str()) == Some(text)
}

/// Where a link publishes a message. One for a queue is mandatory, so that none is lost if the queue is deleted.
#[derive(Clone, Copy)]
pub(crate) struct Destination<'a> {
    pub(crate) exchange: &'a [u8],
    pub(crate) routing_key: &'a [u8],
    pub(crate) is_queue: bool,
}

impl<'a> Destination<'a> {
    pub(crate) fn queue(name: &'a str) -> Self {
        Self { exchange: b"", routing_key: name.as_bytes(), is_queue: true }
    }

    /// Without `fields` it keeps its properties as they are.
    pub(crate) fn publish(self, message: &Message, fields: Option<PropertyFields>, to: &Connection, out: &mut Vec<u8>) {
        let mut changed = Vec::new();
        fields.iter().for_each(|fields| fields.encode(&mut changed));
        let properties = if fields.is_some() { &changed } else { message.properties().as_bytes() };
        let Self { exchange, routing_key, is_queue } = self;
        publish(
            out,
            to.frame_max,
            &Content { exchange, routing_key, properties, body: message.body(), more: 0 },
            is_queue,
        );
    }
}
