//! Functions on address ranges.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::{Value, ValueResult};

pub(super) fn call(name: &str, args: &[Value]) -> ValueResult<Option<Value>> {
    let text = match (name, args) {
        ("cidrnetmask", [prefix]) => network(prefix)?.netmask().to_string(),
        ("cidrhost", [prefix, number]) => {
            let (network, number) = (network(prefix)?, number.to_integer()?);
            let last = bits(network.hostmask());
            // A negative number counts from the end.
            let offset = match u128::try_from(number) {
                Ok(offset) => Some(offset).filter(|it| *it <= last),
                Err(_) => last.checked_sub(u128::from(number.unsigned_abs() - 1)),
            };
            nth(network, offset.ok_or("the range has no such host")?).to_string()
        }
        ("cidrsubnet", [prefix, added, number]) => {
            let (network, added) = (network(prefix)?, added.to_index()?);
            let number = number.to_index()? as u128;
            let host_bits = usize::from(network.max_prefix_len() - network.prefix_len());
            let left = host_bits.checked_sub(added).ok_or("the range has too few bits left")?;
            if number.checked_shr(added as u32).is_some_and(|rest| rest > 0) {
                return Err("the range has no such subnet".to_owned());
            }
            let first = nth(network, number.checked_shl(left as u32).unwrap_or_default());
            format!("{first}/{}", usize::from(network.prefix_len()) + added)
        }
        _ => return Ok(None),
    };
    Ok(Some(text.into()))
}

fn network(prefix: &Value) -> ValueResult<IpNet> {
    prefix.to_text()?.parse().map_err(|_| prefix.is_not("a range such as \"10.0.0.0/8\""))
}

fn bits(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

/// `offset` must be within the range.
fn nth(network: IpNet, offset: u128) -> IpAddr {
    let bits = bits(network.network()) | offset;
    match network {
        IpNet::V4(_) => Ipv4Addr::from_bits(bits as u32).into(),
        IpNet::V6(_) => Ipv6Addr::from_bits(bits).into(),
    }
}
