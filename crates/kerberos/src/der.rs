//! Kerberos's use of DER: every structure is a sequence of numbered fields (RFC 4120, section 5).

use std::time::{Duration, SystemTime};

use wardmq_sasl::{MechanismError, Secret};
use yasna::tags::TAG_GENERALSTRING;
use yasna::{ASN1Result, BERReader, Tag};

pub(crate) type Result<T> = std::result::Result<T, MechanismError>;

pub(crate) fn ensure(holds: bool, otherwise: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(MechanismError::new(otherwise)) }
}

pub(crate) fn malformed() -> MechanismError {
    MechanismError::new("the token is not a well-formed Kerberos message")
}

/// One encoded value. It may hold a key.
pub(crate) struct Der(Secret);

impl Der {
    pub(crate) fn new(encoded: impl Into<Vec<u8>>) -> Self {
        Self(Secret::new(encoded))
    }

    pub(crate) fn encoded(&self) -> &[u8] {
        self.0.expose()
    }

    fn read<T>(&self, read: impl for<'a, 'b> FnOnce(BERReader<'a, 'b>) -> ASN1Result<T>) -> Result<T> {
        yasna::parse_der(self.encoded(), read).map_err(|_| malformed())
    }

    fn within(&self, tag: Tag) -> Result<Self> {
        let tagged = self.read(|reader| reader.read_tagged_der())?;
        if tagged.tag() == tag { Ok(Self::new(tagged.value())) } else { Err(malformed()) }
    }

    /// What is inside `[APPLICATION number]`.
    pub(crate) fn application(&self, number: u64) -> Result<Self> {
        self.within(Tag::application(number))
    }

    pub(crate) fn items(&self) -> Result<Vec<Self>> {
        self.read(|reader| reader.collect_sequence_of(|item| item.read_der().map(Self::new)))
    }

    pub(crate) fn optional(&self, number: u64) -> Result<Option<Self>> {
        Ok(self.items()?.iter().find_map(|item| item.within(Tag::context(number)).ok()))
    }

    pub(crate) fn field(&self, number: u64) -> Result<Self> {
        self.optional(number)?.ok_or_else(malformed)
    }

    pub(crate) fn integer(&self) -> Result<i64> {
        self.read(|reader| reader.read_i64())
    }

    pub(crate) fn bytes(&self) -> Result<Vec<u8>> {
        self.read(|reader| reader.read_bytes())
    }

    pub(crate) fn text(&self) -> Result<String> {
        String::from_utf8(self.within(TAG_GENERALSTRING)?.encoded().into()).map_err(|_| malformed())
    }

    /// Bit 0 is the first.
    pub(crate) fn has_flag(&self, bit: usize) -> Result<bool> {
        let (bits, _) = self.read(|reader| reader.read_bitvec_bytes())?;
        Ok(bits.get(bit / 8).is_some_and(|byte| byte & (0x80 >> (bit % 8)) != 0))
    }

    pub(crate) fn time(&self) -> Result<SystemTime> {
        let seconds = self.read(|reader| reader.read_generalized_time())?.datetime().unix_timestamp();
        Ok(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.try_into().map_err(|_| malformed())?))
    }

    pub(crate) fn of_integer(value: i64) -> Self {
        Self::new(yasna::construct_der(|writer| writer.write_i64(value)))
    }

    pub(crate) fn of_bytes(bytes: &[u8]) -> Self {
        Self::new(yasna::construct_der(|writer| writer.write_bytes(bytes)))
    }

    pub(crate) fn of_items(items: impl IntoIterator<Item = Self>) -> Self {
        Self::new(yasna::construct_der(|writer| {
            writer.write_sequence(|writer| items.into_iter().for_each(|item| writer.next().write_der(item.encoded())));
        }))
    }

    pub(crate) fn of_fields(fields: impl IntoIterator<Item = (u64, Self)>) -> Self {
        Self::of_items(fields.into_iter().map(|(number, field)| field.tagged(Tag::context(number))))
    }

    pub(crate) fn in_application(&self, number: u64) -> Self {
        self.tagged(Tag::application(number))
    }

    fn tagged(&self, tag: Tag) -> Self {
        Self::new(yasna::construct_der(|writer| writer.write_tagged(tag, |writer| writer.write_der(self.encoded()))))
    }
}
