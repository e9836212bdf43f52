//! The values of flags.

use std::time::Duration;

use crate::model::Nanos;

/// Seconds, or a time with units.
pub fn parse_time(text: &str) -> Result<Nanos, String> {
    let seconds = text.parse().ok().and_then(|s| Duration::try_from_secs_f64(s).ok());
    let time = seconds.or_else(|| humantime::parse_duration(text).ok());
    let time = time.ok_or("give a time such as 1.5s, 200ms or 10m")?;
    Ok(time.as_nanos().try_into().unwrap_or(Nanos::MAX))
}

/// A time that is more than zero.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    match parse_time(text)? {
        0 => Err("give a time above zero, such as 30s".into()),
        nanos => Ok(Duration::from_nanos(nanos)),
    }
}

/// `KB`, `MB` and so on are powers of 1000; `K`, `KiB` and so on, of 1024.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = unit.trim().to_ascii_lowercase();
    let power = unit.chars().next().and_then(|prefix| "kmgt".find(prefix));
    let scale = match (power, unit.get(1..)) {
        _ if unit.is_empty() || unit == "b" => Some(1.0),
        (Some(power), Some("b")) => Some(1000f64.powi(power as i32 + 1)),
        (Some(power), Some("" | "i" | "ib")) => Some(1024f64.powi(power as i32 + 1)),
        _ => None,
    };
    let number = number.trim().parse::<f64>().ok().filter(|number| *number >= 0.0);
    let size = number.zip(scale).ok_or("give a size such as 0, 500KB, 10MiB or 1.5G")?;
    Ok((size.0 * size.1) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_decimal_and_binary_units() {
        let sizes = ["0", "12b", "2 KB", "1.5k", "10MiB"].map(|text| parse_size(text).unwrap());
        assert_eq!(sizes, [0, 12, 2000, 1536, 10 << 20]);
        assert!(["", "MB", "-1", "1,5M", "3 miles"].iter().all(|text| parse_size(text).is_err()));
    }
}
